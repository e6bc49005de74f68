// One random life of a few twins beside a watchdog, and whether any signal cut off a result or work.
import { LIBRARY, Module, sleepIn } from "../sim/ansible.ts";
import { SECOND, SimPod, settingsOf } from "../sim/pod.ts";
import { seeded } from "../soak/mix.ts";

const SETTINGS = Object.fromEntries(
  ["on", "off"].map((stacks) => [stacks, settingsOf({ stacks, "grace-period": "2s", "restless-grace-period": "8s" })]),
);
/** A few scans, and the restless grace period. */
const DECIDED_MS = 11 * SECOND;
const EVENTFUL_MS = 7 * SECOND;
/** Work after the result outlasts the grace period, and not the restless one. */
const LATE_WORK_MS = 6 * SECOND;
/** The quickest module needs this long from unpacking to its result. */
const IMPORTS_MS = 60;

/** The places whose frames py-spy may leave out. With all three left out there is no stack, as when py-spy fails. */
const HIDDEN = [
  ["wrapper"],
  ["payload"],
  ["python"],
  ["wrapper", "payload"],
  ["wrapper", "python"],
  ["payload", "python"],
];

/** The two limits in docs/design/kill-rule.md. */
const NO_SIGN = "work after the result that shows no sign";
const FALSE_SIGNS = "with no stack, it printed other text and lost its directory";

class Case {
  pod = new SimPod();
  modules = [];
  log = [];
  harm = [];
  excused = [];
  cures = 0;

  constructor(seed) {
    this.random = seeded(seed);
    this.stacks = this.pick(["on", "on", "off", "off", "off"]);
    this.flaky = this.stacks === "on" && this.chance(0.2);
    this.pod.machine.stampsPipes = this.chance(0.5);
    /** In a calm world nothing leaks, fails or is deleted, so every hang that could be seen must be cured. */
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
    this.watchingSince = this.pod.clock.now;
    this.hadError = false;
    const prepare = (host) => {
      if (this.odd(0.03)) host.watchRefusal = "ENOSPC";
      if (this.odd(0.05)) host.queueLength = 4;
      host.beforeKill = (process) => this.judge(process);
      host.beforeRead = (path) => {
        // The world does not stand still during a scan.
        if (this.chance(0.01)) this.pod.clock.slip(this.pick([1, 10, 40]));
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
    const name = this.chance(0.85) ? "k8s" : "helm";
    const options = { name, pipelined: this.chance(0.25), shell: "none", shim: this.chance(0.1) };
    const module = new Module(machine, worker, options);
    this.modules.push(module);
    this.note(`starts as ${JSON.stringify(options)}`, module);
    if (this.odd(0.3)) {
      const places = this.pick(HIDDEN);
      this.note(`has no frames of: ${places}`, module.hideFrames(...places));
    }
    const steps = [...this.planWork(module), ...(this.chance(0.3) ? [] : this.planEnd(module))];
    const next = () => {
      const [what, act, waitMs = this.delay()] = steps.shift() ?? [];
      if (!act || !module.alive) return;
      this.note(what, module);
      act();
      if (steps.length > 0) clock.after(waitMs, next);
    };
    clock.after(30 + this.delay() / 10, next);
  }

  /** Each step is its words, its action, and how long it is until the next. */
  planWork(module) {
    const { machine } = this.pod;
    // The watchdog can be sure that no result came before its watch only if the module had written little by then.
    const writePlenty = (act) => () => {
      const watch = [...machine.watches].find(({ target }) => target === module.process.pipes[1]);
      if (module.process.written === 0) module.watchedBy = watch?.host;
      act();
    };
    return [
      this.odd(0.15) && ["writes .pyc files, and blocks", writePlenty(() => module.write(20_000))],
      ["makes its directory", () => module.makeDirectory(), 1],
      ["unpacks", writePlenty(() => module.unpack()), IMPORTS_MS + this.delay()],
      this.chance(0.2) && ["runs a generator", () => this.runGenerator(module)],
      this.odd(0.1) && ["prints to stdout", () => Object.assign(module.print(100), { printed: true })],
      this.odd(0.1) && ["warns on stderr", () => module.write(100)],
      this.odd(0.05) && ["resets SIGINT", () => Object.assign(module.wait().process, { sigint: "default" })],
      this.chance(0.2) && ["downloads", () => module.write(50_000)],
      this.odd(0.25) && ["loses its directory to a fork", () => Object.assign(module.forkAndExit(), { lost: true })],
      this.odd(0.1) && ["is killed, and leaks its directory", () => machine.exit(module.process)],
    ].filter(Boolean);
  }

  /** Many dumps are cut short, but not two in a row: a module with no whole dump is one with no stack. */
  runGenerator(module) {
    let wasCutShort = false;
    module.runGenerator(this.pick([module.file, LIBRARY]), () => {
      wasCutShort = !wasCutShort && this.chance(0.8);
      if (wasCutShort) this.note("has its dump cut short", module);
      return wasCutShort;
    });
  }

  planEnd(module) {
    const file = this.pick([module.file, LIBRARY]);
    const into = this.pick(["thread", "thread", "__del__"]);
    if (this.odd(0.1)) {
      const keep = () => Object.assign(module.removeDirectory().leaveWrapper(into, file), { buffered: true });
      return [["leaves its result in a buffer", keep]];
    }
    const work = into === "thread" && this.chance(0.3) && this.pick(["fork", "program", "answer", "timer", "sleep"]);
    const flush = () => {
      Object.assign(module.flush().leaveWrapper(into, file), { flushedAt: this.pod.clock.now, work });
      module.endWork = work && this.startLateWork(module, work);
    };
    const endWork = () => [module.endWork(), Object.assign(module.wait(), { work: false })];
    return [
      ["removes its directory", () => module.removeDirectory(), this.pick([0, 0, 1, 30])],
      [`flushes its result${work ? `, with a ${work} pending` : ""}`, flush, work ? LATE_WORK_MS : undefined],
      work && ["ends that work", endWork],
      this.chance(0.5) && ["exits", () => this.pod.machine.exit(module.process)],
    ].filter(Boolean);
  }

  /** Returns the function that ends the work. */
  startLateWork(module, work) {
    const { machine, clock } = this.pod;
    const { process } = module;
    if (work === "fork" || work === "program") {
      module.child = work === "fork" ? module.fork() : machine.spawn(process, ["helm"]);
      return () => machine.exit(module.child);
    }
    const thread = machine.addThread(process, { answer: "sk_wait", timer: "futex_wait", sleep: "nanosleep" }[work]);
    if (work === "timer") module.setTimer();
    if (work === "answer") {
      const inode = machine.nextInode();
      process.sockets.push({ inode, protocol: "tcp", bytes: 9, segmentsOut: 1, movedAt: clock.now });
    }
    return () => [sleepIn(process, "futex_wait", thread), module.leaveWrapper("thread")];
  }

  deleteDirectories() {
    const { machine } = this.pod;
    for (const module of this.modules.filter(({ directory }) => machine.files.has(directory) && this.chance(0.7))) {
      this.note("has its directory deleted", module);
      machine.remove(module.directory);
      module.lost = true;
    }
  }

  judge(process) {
    const module = this.modules.find((one) => one.process === process || one.child === process);
    this.note("is sent SIGKILL", module);
    if (module?.delivered && !module.work) return void this.cures++;
    const limit = module && this.findLimit(module);
    (limit ? this.excused : this.harm).push(limit ?? this.log.join("\n"));
    return undefined;
  }

  findLimit(module) {
    const { host } = this.pod;
    const hasStacks = this.stacks === "on" && !this.flaky && !this.hadError;
    if (module.delivered)
      return module.work === "sleep" || (module.work === "timer" && !hasStacks) ? NO_SIGN : undefined;
    // Only a watch from before the module ran shows for certain that it has written nothing.
    const isKnownSilent = !module.printed && module.watchedBy === host && host.queueLength > 4 && !this.hadError;
    if (isKnownSilent) return undefined;
    // Such a module has returned its result, and the flush that it still owes shows no sign.
    if (module.buffered) return NO_SIGN;
    const seemsToHaveWritten = module.printed || module.process.sigint === "default";
    return !hasStacks && module.lost && seemsToHaveWritten ? FALSE_SIGNS : undefined;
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
    if (upset === "starve") this.watchingSince = clock.now;
    await this.pass(2 * EVENTFUL_MS);
    const { harm, excused, cures } = this;
    return { harm, excused, cures, missed: this.calm ? await this.findMissed() : [] };
  }

  /** Stops early once every module has come and gone, or nothing more will happen. */
  async pass(ms) {
    const { clock } = this.pod;
    const isStill = () => !clock.worldHasPlans && clock.now - this.lastNoteAt > DECIDED_MS;
    const isOver = () =>
      isStill() || (this.modules.length === this.planned && !this.modules.some(({ alive }) => alive));
    for (let left = ms; left > 0 && !isOver(); left -= SECOND) await this.pod.clock.run(Math.min(left, SECOND));
  }

  /** With no stack a hung module may wait for a working twin, so those end first. One older than the watchdog may stay. */
  async findMissed() {
    const { clock, machine } = this.pod;
    const canBeProven = ({ flushedAt, process }) =>
      (this.stacks === "on" && !this.flaky) ||
      machine.stampsPipes ||
      process.sigint === "default" ||
      flushedAt > this.watchingSince + SECOND / 4;
    const hung = () => this.modules.filter((module) => module.alive && module.delivered && canBeProven(module));
    if (hung().length === 0) return [];
    await clock.run(5 * SECOND);
    for (const module of this.modules) if (module.alive && !module.delivered) module.finish();
    for (let left = 60; left > 0 && hung().length > 0; left--) await clock.run(SECOND);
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
    const world = `stacks ${one.stacks}${one.flaky ? " and flaky" : ""}${one.pod.machine.stampsPipes ? ", pipes stamped" : ""}`;
    for (const story of [...harm, ...missed]) totals.faults.push(`${kind}: seed ${seed}, ${world}\n${story}`);
  }
  return totals;
}
