import type { Proc } from "../ansible/process-table.ts";
import { Scope } from "../ansible/roles.ts";
import type { Stack, StackReader } from "../ansible/stack.ts";
import { attempt, type Host, type Timer, unlessGone } from "../linux/host.ts";
import { readDescriptors, readPipe } from "../linux/proc.ts";
import { CONFIRM_WITHIN_MS, confirmDelayMs, kill } from "../linux/signal.ts";
import { measureSockets, type SocketFacts } from "../linux/sockets.ts";
import type { ObservedClock } from "../linux/time.ts";
import type { Proof, Sink } from "../model/events.ts";
import { readDryRun, type WatchSettings } from "../model/policy.ts";
import { createModule, type Module, readEvidence } from "./evidence.ts";
import { type FoundModule, ModuleFinder } from "./finder.ts";
import { HangLog, readHangDetails } from "./hang-log.ts";
import { needsTraffic } from "./idle.ts";
import { chooseTempDir } from "./payload.ts";
import { decide, planFor, stackProvesExit } from "./rule.ts";
import { addStack, needsStack } from "./stack-reading.ts";
import { Inotify, StdoutWatcher } from "./watches.ts";

// The hang loop. Each pass finds new modules, reads those that may have finished and puts them to the kill rule.
// `lookCloser` then awaits py-spy and ss for one module at a time, reads it again, decides again and signals.

const MIN_PAUSE_MS = 10;
/** A pass is followed by a pause this many times as long, up to the interval, so that passes leave time for signals. */
const PAUSE_FACTOR = 10;
const MIN_UNHEALTHY_AFTER_MS = 10_000;
/** How soon to try again when the last reading withheld the signal. */
const RETRY_MS = 1000;
/**
 * The payload directories of a module that has written nothing are listed at this age. A later listing would hold more
 * directories of younger modules with the same name, which cannot be told from its own.
 */
const MAX_UNLISTED_MS = 10_000;

interface HangLoopSources {
  host: Host;
  settings: WatchSettings;
  clock: ObservedClock;
  stacks: StackReader;
  emit: Sink;
  onError(error: unknown): void;
}

type AfterPass = (pass: { durationMs: number; hasNewAnsible: boolean }) => void;

export class HangLoop {
  /** By pid, oldest first. */
  readonly modules = new Map<number, Module>();
  readonly stdout: StdoutWatcher;
  private readonly finder: ModuleFinder;
  private readonly log: HangLog;
  private readonly timer: Timer;
  /** Undefined unless the loop has been started. Until then it only reads, and sends no signal. */
  private afterPass: AfterPass | undefined;
  private lastPassAt: number;
  private pausedUntil = 0;
  /** The call of `followUp` that is under way. Passes go on meanwhile. */
  private followingUp: Promise<void> | undefined;

  constructor(private readonly sources: HangLoopSources) {
    const { host, settings, emit, onError } = sources;
    this.stdout = new StdoutWatcher(host);
    this.finder = new ModuleFinder(host, new Scope(host, settings.rootPid), onError, (found) => this.add(found));
    this.log = new HangLog(emit);
    this.timer = host.timer(() => this.tick());
    this.lastPassAt = host.monotonicMs();
  }

  get hasPlaybooks(): boolean {
    return this.finder.hasPlaybooks;
  }

  get sinceLastPassMs(): number {
    return this.sources.host.monotonicMs() - this.lastPassAt;
  }

  get isHealthy(): boolean {
    return this.sinceLastPassMs < Math.max(MIN_UNHEALTHY_AFTER_MS, 3 * this.sources.settings.intervalMs);
  }

  start(afterPass: AfterPass): void {
    this.afterPass = afterPass;
    const inotify = new Inotify(this.sources.host);
    this.stdout.startWatching(inotify);
    this.finder.startWatching(inotify);
    this.tick();
  }

  stop(): void {
    this.afterPass = undefined;
    this.timer.clear();
    this.finder.poll(false);
  }

  /** One pass. Its reads are done when the call returns, and the promise resolves once the tools have answered too. */
  pass(): Promise<void> | undefined {
    const known = [...this.modules.values()];
    const pids = this.finder.searchAll(known.length > 0);
    for (const module of known) if (pids && !pids.has(module.process.pid)) this.forget(module);
    // Watches are dropped only after the search, so that a module which has called exec and is found again keeps its own.
    this.stdout.keepOnly([...this.modules.values()].map(({ process }) => process));
    if (!pids) return undefined;
    this.judge([...this.modules.values()].filter((module) => !this.canSkip(module)));
    this.finder.poll(this.mayMissQuickModules());
    this.followingUp ??= this.followUp().finally(() => {
      this.followingUp = undefined;
    });
    return this.followingUp;
  }

  /** For a command, which cannot wait until the loop would read the stack. */
  async readStackNow(module: Module): Promise<void> {
    await this.readStack(module);
    this.judge([module]);
  }

  /** Logs the kill that the `cure` command has announced. A module with no `proof` is ended by --force. */
  async recordCommand(pid: number, proof: Proof | undefined): Promise<boolean> {
    const module = this.modules.get(pid);
    if (!module) return false;
    const details = await readHangDetails(this.sources.host, module);
    this.log.hang(module, details, { by: "command", forced: proof ? undefined : true, proof, action: "kill" });
    module.cure.signalledAt = this.sources.clock.now();
    this.schedule(0);
    return true;
  }

  private tick(): void {
    const { host, onError } = this.sources;
    const startedAt = host.monotonicMs();
    try {
      this.sources.clock.now();
      this.pass()?.catch(onError);
      this.lastPassAt = host.monotonicMs();
      this.afterPass?.({ durationMs: this.lastPassAt - startedAt, hasNewAnsible: this.finder.takeNews() });
    } catch (error) {
      // A pass that failed has seen no evidence, so every grace period starts again.
      for (const module of this.modules.values()) module.idle = undefined;
      onError(error);
    }
    const spentMs = host.monotonicMs() - startedAt;
    this.pausedUntil = startedAt + spentMs + Math.min(PAUSE_FACTOR * spentMs, this.sources.settings.intervalMs);
    this.schedule(spentMs);
  }

  /** The next pass comes after the interval, or sooner if a grace period ends or a kill awaits its confirmation. */
  private schedule(spentMs: number): void {
    if (!this.afterPass) return;
    const { host, clock, settings } = this.sources;
    let wantedMs = settings.intervalMs;
    for (const { decision, cure } of this.modules.values()) {
      if (decision.gate === "grace") wantedMs = Math.min(wantedMs, decision.leftMs);
      if (cure.signalledAt !== undefined) wantedMs = Math.min(wantedMs, confirmDelayMs(clock.now() - cure.signalledAt));
    }
    const pauseMs = Math.ceil(Math.max(wantedMs - spentMs, MIN_PAUSE_MS, this.pausedUntil - host.monotonicMs()));
    clock.planSleep(pauseMs, this.modules.size > 0 || this.hasPlaybooks);
    this.timer.set(pauseMs);
  }

  private add({ process, underRootPid, trigger }: FoundModule): void {
    const known = this.modules.get(process.pid);
    if (known?.process.id === process.id) return;
    if (known) this.forget(known);
    const { host, settings, clock } = this.sources;
    this.modules.set(process.pid, createModule(host, settings, process, underRootPid, clock.now()));
    // A pass tries again if this fails.
    if (underRootPid) attempt(() => this.stdout.attach(process, trigger));
  }

  private forget(module: Module): void {
    this.modules.delete(module.process.pid);
    this.log.end(module, this.sources.clock.now());
  }

  /**
   * A module that is known to have written nothing is never killed, so most passes skip it. It is read only for what
   * may be gone later: how it was launched, whether it is a wrapper, and which payload directories may be its own.
   */
  private canSkip(module: Module): boolean {
    const { process, evidence, payloads, graces, foundAt, readAt, cure } = module;
    if (!evidence.underRootPid) return true;
    if (readAt === undefined || evidence.unreadable || cure.signalledAt !== undefined) return false;
    if (evidence.stdout !== "empty" || !this.stdout.isSilent(process)) return false;
    const isListed = evidence.isWrapper === false || (evidence.isWrapper === true && payloads.tempDirs.length > 0);
    return isListed || this.sources.clock.now() - foundAt < Math.min(MAX_UNLISTED_MS, graces.stillMs / 3);
  }

  /** Reads these modules afresh, and applies the kill rule to each. */
  private judge(modules: readonly Module[], sockets?: SocketFacts): void {
    if (modules.length === 0) return;
    const { host, settings } = this.sources;
    const { ended, replaced } = readEvidence({ ...this.sources, stdout: this.stdout }, modules, sockets);
    for (const module of [...ended, ...replaced]) this.forget(module);
    // An exec starts another program, of which nothing is known but what its stdout has seen.
    for (const { process } of replaced) this.finder.lookAgain(process.pid);
    const read = modules.filter((module) => this.modules.get(module.process.pid) === module);
    const dryRun = read.some(({ idle }) => idle) && readDryRun(host, settings).on;
    for (const module of read) {
      module.decision = decide(module.evidence, settings, dryRun);
      module.plan = planFor(module.evidence.name, settings, dryRun);
      this.log.progress(module);
      this.checkSurvival(module);
      this.finder.watchTempDir(chooseTempDir(module.payloads.tempDirs));
    }
  }

  private checkSurvival(module: Module): void {
    const { cure } = module;
    if (cure.signalledAt === undefined || this.sources.clock.now() - cure.signalledAt < CONFIRM_WITHIN_MS) return;
    this.log.outcome(module, "failed", "survived SIGKILL");
    // A command may have been interrupted before its signal, so the sidecar takes the module up again.
    if (cure.logged?.by === "command") cure.signalledAt = undefined;
  }

  /**
   * Whether to look for new modules between passes. A task can name a temporary directory that is not watched yet, and
   * its module may then write its result before its stdout is watched.
   */
  private mayMissQuickModules(): boolean {
    if (!this.afterPass || !this.hasPlaybooks || this.stdout.writesMoveMtime()) return false;
    return this.finder.hasSeenTaskTempDir || this.sources.stacks.whyNot() !== undefined;
  }

  /** One module at a time, so that only one tool runs. Signals go first, and older modules before younger ones. */
  private async followUp(): Promise<void> {
    for (;;) {
      const now = this.sources.clock.now();
      const modules = [...this.modules.values()];
      const needsTool = (module: Module): boolean => needsTraffic(module, now) || this.needsStack(module, now);
      const next = modules.find((module) => this.isDue(module, now)) ?? modules.find(needsTool);
      if (!next) return;
      await this.lookCloser(next, now);
    }
  }

  /** Runs py-spy and ss as needed, and judges the module again. Signals it only if it was due before and is still hung. */
  private async lookCloser(module: Module, now: number): Promise<void> {
    const { host, clock } = this.sources;
    const wasDue = this.isDue(module, now);
    if (wasDue) module.cure.retryAt = now + RETRY_MS;
    // The task and the usage figures are only for the log record.
    const details = wasDue ? await readHangDetails(host, module) : {};
    const stack = wasDue || this.needsStack(module, now) ? await this.readStack(module) : undefined;
    // Traffic changes faster than any other evidence, so ss comes last.
    const connections = wasDue || needsTraffic(module, now) ? module.idle?.family.connections : undefined;
    const sockets = connections && (await measureSockets(host, connections));
    if (this.modules.get(module.process.pid) !== module) return;

    // Nothing is awaited from here on, so the signal follows this reading at once.
    this.judge([module], sockets);
    const { decision } = module;
    // Only a module that was due has had both its stack and its traffic read just now.
    if (!wasDue || !this.afterPass || decision.gate !== "hung" || this.modules.get(module.process.pid) !== module)
      return;
    // The rule ignores a stack that shows work if the module wrote or began to finalize while py-spy ran.
    // A signal then waits for the next stack.
    if (stack?.shows === "work") return;
    // The `cure` command may have come first.
    if (module.cure.signalledAt !== undefined) return;
    const proof = stackProvesExit(module.evidence) ? "stack" : "directory";
    const grounds = {
      by: "sidecar",
      proof,
      kind: decision.kind,
      pending: decision.pending,
      action: decision.plan,
    } as const;
    if (decision.plan !== "kill") return this.log.spare(module, details, grounds, decision.plan);

    const forks = attempt(() => findForksOnOutput(host, module));
    if (!forks) {
      // Like any failed read, this starts the grace period again.
      module.idle = undefined;
      return;
    }
    this.log.hang(module, details, { ...grounds, forks: forks.length });
    const sent = kill(host, module.process.pid, module.process.stat.startMs);
    // The forks go second, so that the module cannot react to their end.
    if (sent.result === "sent") for (const { pid, stat } of forks) kill(host, pid, stat.startMs);
    if (sent.result === "sent") module.cure.signalledAt = clock.now();
    if (sent.result === "failed") this.log.outcome(module, "failed", sent.error);
    module.cure.retryAt = clock.now() + module.graces.stillMs;
    this.schedule(0);
  }

  /** Whether a hung module awaits its signal, or the one record of a hang that gets none. */
  private isDue({ decision, cure }: Module, now: number): boolean {
    if (!this.afterPass || decision.gate !== "hung" || now < cure.retryAt) return false;
    return decision.plan === "kill" ? cure.signalledAt === undefined : !cure.logged;
  }

  private needsStack(module: Module, now: number): boolean {
    return needsStack(module, now) && this.sources.stacks.isAvailable();
  }

  private async readStack(module: Module): Promise<Stack | undefined> {
    const { stacks, clock } = this.sources;
    const before = {
      signs: module.signs,
      wroteOnlyZip: module.payload.state === "present" && module.payload.wroteOnlyZip,
    };
    const isAvailable = stacks.isAvailable();
    const stack = isAvailable ? await stacks.read(module.process) : undefined;
    // A py-spy that cannot be run counts as a failed read, so that an earlier stack is no longer proof.
    module.stackReading = addStack(module, stack, before, clock.now());
    // No attempt is recorded, so that the loop reads the stack as soon as py-spy can be run.
    if (!isAvailable) module.stackReading.attemptedWith = undefined;
    return stack;
  }
}

/**
 * The forks that hold the module's stdout or stderr open, and so would keep the task waiting. Any other fork is a
 * daemon, and would have outlived a normal exit too. The output's pipes are the only ones that the reader shares with
 * a fork, and they are looked up at the reader because the module may have closed its own ends.
 */
function findForksOnOutput(host: Host, { process, readerPid, idle }: Module): Proc[] {
  const forks = idle?.family.forks ?? [];
  if (forks.length === 0) return [];
  const pipesOf = (pid: number): string[] => readDescriptors(host, pid, "pipe").map(({ inode }) => inode);
  const output = readerPid === undefined ? [1, 2].map((fd) => readPipe(host, process.pid, fd)) : pipesOf(readerPid);
  return forks.filter((fork) => unlessGone(() => pipesOf(fork.pid))?.some((pipe) => output.includes(pipe)));
}
