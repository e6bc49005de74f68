// One random life of a few twins beside a watchdog, and whether any signal reached a module that had not finished.
import { Module } from "../sim/ansible.ts";
import { SECOND, SimPod, settingsOf } from "../sim/pod.ts";
import { seeded } from "../soak/mix.ts";

const SETTINGS = Object.fromEntries(
  ["on", "off"].map((stacks) => [stacks, settingsOf({ stacks, "grace-period": "2s" })]),
);
/** A scan, the settling of a removal, and the grace period. */
const DECIDED_MS = 6 * SECOND;
const EVENTFUL_MS = 7 * SECOND;
/** How long after a directory vanishes the watchdog takes output or an exit for its removal: two seconds and two scans. */
const SETTLING_SCANS = 2;
const SETTLING_MS = 2 * SECOND;

class Case {
  pod = new SimPod();
  modules = [];
  /** When each scan of the present watchdog began, and when it ended. */
  scans = [];
  /** Output and exits that came with no removal of a directory, or of one that the watchdog may not have listed. */
  strays = [];
  log = [];
  harm = [];
  excused = [];
  cures = 0;

  constructor(seed) {
    this.random = seeded(seed);
    this.stacks = this.pick(["on", "on", "off", "off", "off"]);
    this.flaky = this.stacks === "on" && this.chance(0.2);
    /** In a calm world nothing leaks or is deleted, so every hang must be cured. */
    this.calm = this.chance(0.3);
  }

  chance = (share) => this.random() < share;
  odd = (share) => !this.calm && this.chance(share);
  pick = (list) => list[Math.floor(this.random() * list.length)];
  /** Short and long delays, and round ones that keep twins in lockstep. */
  delay = () => this.pick([10, 50, 1000, 3000, 5000]) * (this.chance(0.5) ? 1 : this.random());

  note(what, module = undefined) {
    this.lastNoteAt = this.pod.clock.now;
    this.log.push(`${this.pod.clock.now} ${module?.process.pid ?? ""} ${what}`);
  }

  watch() {
    this.note("the watchdog starts");
    this.scans = [];
    this.hadError = false;
    const prepare = (host) => {
      host.beforeKill = (process) => this.judge(this.modules.find((module) => module.process === process));
      host.beforeRead = (path) => {
        if (path === "/proc/uptime") this.scans.push({ at: this.pod.clock.now });
        const scan = this.scans[this.scans.length - 1];
        // The world does not stand still during a scan.
        if (this.chance(0.01)) this.pod.clock.slip(this.pick([1, 10, 40]));
        if (scan && !path.endsWith("maps")) scan.until = this.pod.clock.now;
        if (this.flaky) host.programs["py-spy"] = this.pick(["works", "crashes", "babbles"]);
        const fails = this.odd(0.0005) && path.startsWith("/proc/");
        this.hadError ||= fails;
        return fails && "EIO";
      };
    };
    this.pod.watch({}, prepare, SETTINGS[this.stacks]);
  }

  startModule(playbook) {
    const { machine, clock } = this.pod;
    const worker = machine.spawn(playbook, playbook.argv, { forked: true });
    const options = { name: this.chance(0.85) ? "k8s" : "helm", pipelined: this.chance(0.25), shell: "none" };
    const module = new Module(machine, worker, options);
    this.modules.push(module);
    this.note(`starts as ${JSON.stringify(options)}`, module);
    const steps = this.planLife(module);
    const next = () => {
      const [what, act, waitMs = this.delay()] = steps.shift() ?? [];
      if (!act || !module.alive) return;
      this.note(what, module);
      act();
      if (steps.length > 0) clock.after(waitMs, next);
    };
    clock.after(30 + this.delay() / 10, next);
  }

  planLife(module) {
    const { machine, clock } = this.pod;
    const lose = () => {
      module.lostAt ??= clock.now;
      module.removeDirectory();
    };
    const stray = (act) => () => [this.strays.push({ module, at: clock.now }), act()];
    const steps = [];
    if (this.odd(0.15))
      steps.push([
        "writes .pyc files, and blocks",
        () => Object.assign(module.write(20_000), { blockedAt: clock.now }),
      ]);
    steps.push(["makes its directory", () => module.makeDirectory(), 1]);
    steps.push(["unpacks", () => Object.assign(module.unpack(), { unpackedAt: clock.now })]);
    if (this.odd(0.1)) steps.push(["prints a warning", stray(() => module.print(100))]);
    if (this.chance(0.2)) steps.push(["downloads", () => module.write(50_000)]);
    if (this.odd(0.25)) steps.push(["loses its directory to a fork", lose]);
    if (this.odd(0.1)) steps.push(["is killed, and leaks its directory", stray(() => machine.exit(module.process))]);
    if (this.chance(0.3)) return steps;
    if (this.odd(0.1))
      return [
        ...steps,
        ["leaves its result in a buffer", () => [lose(), Object.assign(module.leaveWrapper(), { buffered: true })]],
      ];
    const flush = () => module.flush().leaveWrapper(this.pick(["thread", "__del__"]));
    const remove = () => Object.assign(module.removeDirectory(), { removedAt: clock.now });
    const wasListed = () =>
      (module.lostAt ?? module.blockedAt) === undefined && this.sawBetween(module.unpackedAt, module.removedAt);
    steps.push(["removes its directory", remove, this.pick([0, 0, 1, 30])]);
    steps.push(["flushes its result", () => (wasListed() ? flush() : stray(flush)())]);
    if (this.chance(0.5)) steps.push(["exits", stray(() => machine.exit(module.process))]);
    return steps;
  }

  deleteDirectories() {
    for (const module of this.modules.filter(
      ({ directory }) => this.pod.machine.files.has(directory) && this.chance(0.7),
    )) {
      this.note("has its directory deleted", module);
      this.pod.machine.remove(module.directory);
      module.lostAt ??= this.pod.clock.now;
    }
  }

  judge(module) {
    this.note("is sent SIGKILL", module);
    if (module?.delivered) return void this.cures++;
    const limit = module && this.findLimit(module);
    (limit ? this.excused : this.harm).push(limit ?? this.log.join("\n"));
    if (module) this.strays.push({ module, at: this.pod.clock.now });
    return undefined;
  }

  /** The limits in docs/kill-rule.md. */
  findLimit(module) {
    const hasStacks = this.stacks === "on" && !this.flaky && !this.hadError;
    if (hasStacks && !module.buffered) return undefined;
    const sawStart = this.sawBetween(module.process.startMs, module.blockedAt ?? module.unpackedAt);
    // The scan that sends the signal may have read it just before it went on.
    const wasBlocked = module.blockedAt !== undefined && !(module.unpackedAt < this.scans.at(-1).at);
    if (wasBlocked) return sawStart ? undefined : "first seen blocked before unpacking";
    if (module.unpackedAt === undefined) return undefined;
    const printed = this.strays.filter((stray) => stray.module === module);
    const lost = this.modules.filter(({ lostAt }) => lostAt !== undefined);
    if (printed.some(({ at }) => at > module.lostAt || lost.some(({ lostAt }) => this.coincide(lostAt, at)))) {
      return "printed as a directory went";
    }
    if (module.buffered && printed.length > 0 && this.stacks === "on")
      return "printed, and left its result in a buffer";
    if (module.lostAt === undefined || (sawStart && printed.length === 0)) return undefined;
    if (!this.sawBetween(module.unpackedAt, module.lostAt)) return "directory gone before it was seen";
    return this.strays.some(({ at }) => this.coincide(module.lostAt, at)) ? "a twin seemed to remove it" : undefined;
  }

  /** Whether a whole scan of the present watchdog lay between these times. */
  sawBetween(from, to) {
    return !this.hadError && this.scans.some(({ at, until }) => at > from && until < to);
  }

  /** Whether the watchdog may take what happened `at` for the removal of a directory that went at `lostAt`. */
  coincide(lostAt, at) {
    const { scans } = this;
    const lastSight = scans.findLastIndex(({ until }) => until < lostAt);
    const missed = scans.findIndex((scan) => scan.at > lostAt);
    const settled = scans.find(
      (scan, index) => index > missed + SETTLING_SCANS && scan.at > scans[missed]?.at + SETTLING_MS,
    );
    return at > (scans[lastSight - 1]?.at ?? 0) && at < (settled?.until ?? Number.POSITIVE_INFINITY);
  }

  async play() {
    const { pod } = this;
    const { clock, machine } = pod;
    // Most workers have outlived their playbook, since a run takes time and plays no part in the kill rule.
    const argv = ["python3", "/bin/ansible-playbook"];
    const playbook = this.chance(0.1) ? machine.spawn(pod.operator.process, argv) : { pid: 0, argv };
    const together = this.delay();
    this.planned = this.pick([1, 2, 2, 2, 3, 4]);
    for (let count = this.planned; count > 0; count--) {
      clock.after(this.chance(0.6) ? together : this.delay(), () => this.startModule(playbook));
    }
    if (this.odd(0.25)) clock.after(this.random() * EVENTFUL_MS, () => this.deleteDirectories());
    await clock.run(this.chance(0.7) ? this.random() * SECOND : this.delay());
    this.watch();
    await this.pass(this.random() * EVENTFUL_MS);
    const upset = this.pick(["none", "none", "restart", "freeze", "starve"]);
    this.note(upset);
    if (upset === "restart") this.watch();
    else if (upset !== "none") await pod[upset](this.delay());
    await this.pass(EVENTFUL_MS);
    return {
      harm: this.harm,
      excused: this.excused,
      cures: this.cures,
      missed: this.calm ? await this.findMissed() : [],
    };
  }

  /** Stops early once every module has come and gone, or nothing more will happen. */
  async pass(ms) {
    const { clock } = this.pod;
    const isStill = () => !clock.worldHasPlans && clock.now - this.lastNoteAt > DECIDED_MS;
    const isOver = () =>
      isStill() || (this.modules.length === this.planned && !this.modules.some(({ alive }) => alive));
    for (let left = ms; left > 0 && !isOver(); left -= SECOND) await this.pod.clock.run(Math.min(left, SECOND));
  }

  /** With no stack a hung module may wait for a working twin, so those end first. */
  async findMissed() {
    const hung = () => this.modules.filter((module) => module.alive && module.delivered);
    if (hung().length === 0) return [];
    await this.pod.clock.run(5 * SECOND);
    for (const module of this.modules) if (module.alive && !module.delivered) module.finish();
    for (let left = 30; left > 0 && hung().length > 0; left--) await this.pod.clock.run(SECOND);
    return hung().map(({ process }) => `${process.pid} was not cured\n${this.log.join("\n")}`);
  }
}

/** Plays the cases with these seeds. `faults` has the story of each that harmed a module or missed a cure. */
export async function playCases(first, count) {
  const totals = { cures: 0, excused: {}, faults: [] };
  for (let seed = first; seed < first + count; seed++) {
    const one = new Case(seed);
    const { harm, missed, excused, cures } = await one.play();
    totals.cures += cures;
    for (const limit of excused) totals.excused[limit] = (totals.excused[limit] ?? 0) + 1;
    const kind = harm.length > 0 ? "harm" : "missed";
    for (const story of [...harm, ...missed])
      totals.faults.push(`${kind}: seed ${seed}, stacks ${one.stacks}${one.flaky ? " and flaky" : ""}\n${story}`);
  }
  return totals;
}
