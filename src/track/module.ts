import type { Proc, Table } from "../ansible/command.ts";
import { findTempDirs, type TempDir } from "../ansible/payload.ts";
import { findLaunch } from "../ansible/roles.ts";
import { isWrapperScript } from "../ansible/wrapper.ts";
import { type Evidence, judge, type Payload, type Verdict } from "../detect/verdict.ts";
import { readInodes, readPipeBirthMs } from "../proc/fds.ts";
import { errorCode } from "../proc/files.ts";
import { IdleWatch } from "./idle-watch.ts";
import type { Moment } from "./moment.ts";
import { type Candidate, isSearching, type Owner, type PayloadLedger } from "./payloads.ts";
import { Pulse } from "./pulse.ts";

/** Every wrapper writes a far larger zip into its directory; one that has written less may not have made it yet. */
const MIN_UNPACKED_BYTES = 16 * 1024;
/** Start times, uptime and file times each come in steps of up to 10 ms. */
const CLOCK_SLACK_MS = 50;

export type Phase = "finalization" | "shutdown";

const NOTHING_KNOWN: Evidence = {
  unreadable: undefined,
  launch: undefined,
  isWrapper: undefined,
  payload: { state: "unpacking" },
  onFutex: false,
  work: undefined,
};

/** One module process: gathers the evidence that the kill rule judges. */
export class Module implements Owner {
  /** Undefined for a pipelined module. */
  readonly name: string | undefined;
  readonly fileName: string | undefined;
  readonly command: Proc["command"];
  readonly pulse = new Pulse();
  notBeforeMs: number;
  tempDirs: TempDir[] | undefined;
  candidates: Candidate[] | undefined;
  exitScan: number | undefined;
  evidence = NOTHING_KNOWN;
  verdict: Verdict = judge(NOTHING_KNOWN, 0, 0);
  idleMs = 0;
  private readonly idle = new IdleWatch();
  private isWrapper: boolean | undefined;
  private unreadable: string | undefined;
  private searchError: string | undefined;

  constructor(
    readonly process: Proc,
    private readonly table: Table,
    private readonly onError: (error: unknown) => void,
  ) {
    const { command } = process;
    this.command = command;
    const file = command?.kind === "module_file" ? command : undefined;
    this.name = file?.name;
    // For other file names, Ansible lists the module in the zip under the name by which it was called.
    this.fileName = /\/AnsiballZ_\w+\.py$/.test(file?.script ?? "") ? file?.name : undefined;
    this.isWrapper = file ? (file.script === undefined ? false : undefined) : true;
    // The pipes carry the wall clock as it was at the start, whatever it has done since.
    this.notBeforeMs = (readPipeBirthMs(process.pid) ?? Number.NEGATIVE_INFINITY) - CLOCK_SLACK_MS;
  }

  get label(): string {
    return this.name ?? "unknown";
  }

  /** CPython gives up its SIGINT handler when finalization begins. */
  get phase(): Phase {
    return this.process.stat.catchesSigint ? "shutdown" : "finalization";
  }

  takePulse(moment: Moment): void {
    this.unreadable = this.guard(() => {
      this.notBeforeMs = Math.min(this.notBeforeMs, moment.toWallMs(this.process.stat.startMs) - CLOCK_SLACK_MS);
      this.pulse.take(this.process, moment);
    });
  }

  lookForPayload(ledger: PayloadLedger, moment: Moment): void {
    const { pid, command, stat } = this.process;
    this.unreadable ??= this.guard(() => {
      if (command?.kind === "module_file" && command.script) this.isWrapper ??= isWrapperScript(pid, command.script);
    });
    if (this.unreadable || !this.isWrapper) return;
    this.searchError = this.guard(() => {
      // Finding nothing is final only while the main thread stays still: it may yet make its directory.
      if (isSearching(this) && this.pulse.ranScan === moment.scan) this.candidates = undefined;
      if (!this.candidates && this.hasUnpacked()) {
        this.tempDirs = findTempDirs(pid, stat.ppid);
        this.candidates = ledger.list(this, moment);
      }
      ledger.check(this, moment);
    });
  }

  decide(ledger: PayloadLedger, moment: Moment, graceMs: number): void {
    const payload: Payload = this.searchError ? { state: "unknown", error: this.searchError } : ledger.conclude(this);
    const evidence: Evidence = {
      unreadable: this.unreadable ?? (this.process.stale ? "read failed" : undefined),
      launch: findLaunch(this.table, this.process),
      isWrapper: this.isWrapper,
      payload,
      onFutex: this.pulse.onFutex,
      work: undefined,
    };
    const worthWatching = !evidence.unreadable && evidence.launch && payload.state === "gone" && evidence.onFutex;
    if (worthWatching) {
      const pids = this.table.subtree(this.process).map(({ pid }) => pid);
      evidence.unreadable = this.guard(() => {
        evidence.work = this.idle.sample(pids, moment);
      });
    }
    if (!worthWatching || evidence.unreadable) this.idle.reset();
    this.evidence = evidence;
    this.idleMs = this.idle.idleMs(moment.now);
    this.verdict = judge(evidence, this.idleMs, graceMs);
  }

  /** For a scan that failed: grace starts again. */
  forget(error: unknown): void {
    this.idle.reset();
    this.idleMs = 0;
    this.evidence = { ...this.evidence, unreadable: errorCode(error) };
    this.verdict = judge(this.evidence, 0, 0);
  }

  /** Whether it is past the point where the wrapper makes its directory. */
  private hasUnpacked(): boolean {
    const { pid, stat } = this.process;
    if ((this.pulse.io?.writtenBytes ?? 0) < MIN_UNPACKED_BYTES) return false;
    // A pipelined module first sleeps on stdin, waiting for its own code.
    const quiet = this.pulse.onFutex || (stat.state === "S" && !/pipe|^0$/.test(this.pulse.wchan));
    const hasChild = this.table.children(this.process).size > 0;
    return quiet || stat.threads > 1 || hasChild || readInodes(pid, "socket").length > 0;
  }

  /** Returns the errno if `read` fails. */
  private guard(read: () => void): string | undefined {
    try {
      read();
      return undefined;
    } catch (error) {
      this.onError(error);
      return errorCode(error);
    }
  }
}
