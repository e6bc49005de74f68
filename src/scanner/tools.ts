import { parseStack, type Stack } from "../ansible/python/stack.ts";
import { attempt } from "../linux/errors.ts";
import type { Host } from "../linux/host.ts";
import { yamaAllowsReading } from "../linux/proc/access.ts";
import { mayHaveRun, readThreadStatus, type ThreadStatus } from "../linux/proc/process.ts";
import { readStat } from "../linux/proc/stat.ts";
import { measureTraffic, readSocketPeers, type SsAnswer, type Traffic } from "../linux/ss.ts";
import { NEVER } from "../model/scan.ts";

const LIMITS = { timeoutMs: 5000, maxBytes: 1024 * 1024 };
/** After a timeout ss is not run for this long. py-spy has no pause: its timeout concerns only one process. */
const SS_PAUSE_MS = 30_000;
const RECHECK_MS = 60_000;
const MAX_MAPS_BYTES = 2 * 1024 * 1024;
/** This many failed reads in a row mean that reads are forbidden. After any success, each pid counts only once. */
const REFUSED_AFTER = 3;

/** Why stacks cannot be read. */
export type NoStacksReason = "off" | "yama" | "missing" | "refused" | "python_version";

type Tool = "py-spy" | "ss";

/** Runs py-spy and ss, and knows whether each can be used. */
export class Tools {
  /** Why py-spy fails, though it may be run. The next stack that it reads clears this. */
  failure: "refused" | "python_version" | undefined;
  private readonly availability = new Map<Tool, { at: number; usable: boolean }>();
  private ssTimedOutAt = NEVER;
  private hasReadStack = false;
  /** The pids of the most recent reads that failed since the last success. */
  private failedPids: number[] = [];

  constructor(
    private readonly host: Host,
    private readonly stacksOn: boolean,
  ) {}

  whyNoStacks(): NoStacksReason | undefined {
    return this.whyNoPySpy() ?? this.failure;
  }

  /** Whether a stack can be counted on. Cheap enough for every scan. */
  hasStacks(): boolean {
    return this.canUse("py-spy") && this.failure === undefined;
  }

  /** Whether the tool is worth trying. Cheap enough for every scan. */
  canUse(tool: Tool): boolean {
    const now = this.host.monotonicMs();
    let cached = this.availability.get(tool);
    if (!cached || now - cached.at >= RECHECK_MS) {
      const usable = tool === "ss" ? this.host.hasTool(tool) : this.whyNoPySpy() === undefined;
      cached = { at: now, usable };
      this.availability.set(tool, cached);
    }
    return cached.usable && (tool !== "ss" || now - this.ssTimedOutAt >= SS_PAUSE_MS);
  }

  async readStack(pid: number): Promise<Stack | undefined> {
    const { host } = this;
    const startOf = (): number | undefined => attempt(() => readStat(host, pid).startMs);
    const startMs = startOf();
    if (startMs === undefined || !yamaAllowsReading(host)) return undefined;
    const readMainThread = (): ThreadStatus | undefined => attempt(() => readThreadStatus(host, pid, pid));
    const mainThread = readMainThread();
    // Never use the text output or --locals, which hold the module's secrets. --nonblocking does not stop the module.
    const { output, stderr } = await this.runPySpy(["dump", "--nonblocking", "--json", "--pid", String(pid)]);
    const mainThreadRan = mayHaveRun(mainThread, readMainThread());
    const maps = attempt(() => host.readLong(`/proc/${pid}/maps`, MAX_MAPS_BYTES));
    if (startOf() !== startMs) return undefined;
    const usesGreenlets = !maps || maps.length >= MAX_MAPS_BYTES || maps.includes("greenlet");
    const stack = output === undefined ? undefined : parseStack(output, pid, { usesGreenlets, mainThreadRan });
    this.hasReadStack ||= stack !== undefined;
    if (stack) this.failedPids = [];
    else if (!this.hasReadStack || !this.failedPids.includes(pid)) {
      this.failedPids = [...this.failedPids, pid].slice(-REFUSED_AFTER);
    }
    if (stack) this.failure = undefined;
    else if (stderr?.includes("Unsupported version of Python")) this.failure = "python_version";
    else if (this.failedPids.length >= REFUSED_AFTER) this.failure ??= "refused";
    return stack;
  }

  /** Reads the stack of a process that is known to have one. False if the process ended, and so showed nothing. */
  async tryStack(pid: number, tries: number): Promise<boolean> {
    for (let left = tries; left > 0; left--) if (await this.readStack(pid)) return true;
    if (attempt(() => readStat(this.host, pid).exiting) !== false) return false;
    this.failure ??= "refused";
    return true;
  }

  async measureTraffic(inodes: readonly string[]): Promise<Map<string, Traffic | undefined>> {
    return this.noteFailureOfSs(await measureTraffic(this.host, inodes));
  }

  async readSocketPeers(inodes: readonly string[]): Promise<Map<string, string | undefined>> {
    return this.noteFailureOfSs(await readSocketPeers(this.host, inodes));
  }

  private whyNoPySpy(): NoStacksReason | undefined {
    if (!this.stacksOn) return "off";
    if (!yamaAllowsReading(this.host)) return "yama";
    return this.host.hasTool("py-spy") ? undefined : "missing";
  }

  private noteFailureOfSs<T>({ byInode, failure }: SsAnswer<T>): Map<string, T | undefined> {
    if (failure === "timeout") this.ssTimedOutAt = this.host.monotonicMs();
    if (failure === "missing") this.availability.delete("ss");
    return byInode;
  }

  private async runPySpy(args: readonly string[]): Promise<{ output?: string; stderr?: string }> {
    const result = await this.host.run("py-spy", args, LIMITS);
    if ("output" in result) return result;
    if (result.failure === "missing") this.availability.delete("py-spy");
    return { stderr: result.stderr };
  }
}
