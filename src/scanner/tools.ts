import { parseStack, type Stack } from "../ansible/python/stack.ts";
import { attempt } from "../linux/errors.ts";
import type { Host } from "../linux/host.ts";
import { yamaAllowsReading } from "../linux/proc/access.ts";
import { readStat } from "../linux/proc/stat.ts";
import { parseSocketPeers, parseTraffic, SOCKET_PEER_ARGUMENTS, TRAFFIC_ARGUMENTS, type Traffic } from "../linux/ss.ts";
import { NEVER } from "../model/scan.ts";

const LIMITS = { timeoutMs: 5000, maxBytes: 1024 * 1024 };
/** After a timeout ss is left alone for this long. Not so py-spy, whose timeout on one process says nothing of another. */
const SS_REST_MS = 30_000;
const RECHECK_MS = 60_000;
const MAX_MAPS_BYTES = 2 * 1024 * 1024;
/** So many failed reads in a row mean that something forbids them. Once a read has worked, they must be of as many processes. */
const REFUSED_AFTER = 3;

/** Why stacks cannot be had. */
export type NoStacks = "off" | "yama" | "missing" | "refused";

type Program = "py-spy" | "ss";

/** The two helper programs: whether they can be used, and one run of each. */
export class Tools {
  private readonly found = new Map<Program, { at: number; usable: boolean }>();
  private ssTimedOutAt = NEVER;
  private hasReadStack = false;
  /** The pids of the last reads, if all since the last success have failed. */
  private failedPids: number[] = [];

  constructor(
    private readonly host: Host,
    private readonly stacksOn: boolean,
  ) {}

  whyNoStacks(): NoStacks | undefined {
    if (!this.stacksOn) return "off";
    if (!yamaAllowsReading(this.host)) return "yama";
    if (!this.host.hasProgram("py-spy")) return "missing";
    return this.failedPids.length >= REFUSED_AFTER ? "refused" : undefined;
  }

  /** Whether a stack can be counted on. Cheap enough for every scan. */
  hasStacks(): boolean {
    return this.canUse("py-spy") && this.failedPids.length < REFUSED_AFTER;
  }

  /** Whether the program is worth trying. Cheap enough for every scan. */
  canUse(program: Program): boolean {
    const now = this.host.monotonicMs();
    let found = this.found.get(program);
    if (!found || now - found.at >= RECHECK_MS) {
      const usable = program === "ss" ? this.host.hasProgram(program) : (this.whyNoStacks() ?? "refused") === "refused";
      found = { at: now, usable };
      this.found.set(program, found);
    }
    return found.usable && (program !== "ss" || now - this.ssTimedOutAt >= SS_REST_MS);
  }

  async readStack(pid: number): Promise<Stack | undefined> {
    const { host } = this;
    const startOf = (): number | undefined => attempt(() => readStat(host, pid).startMs);
    const startMs = startOf();
    if (startMs === undefined || !yamaAllowsReading(host)) return undefined;
    // Never the text output or --locals, which hold the target's secrets. --nonblocking never stops it.
    const output = await this.run("py-spy", ["dump", "--nonblocking", "--json", "--pid", String(pid)]);
    const maps = attempt(() => host.readLong(`/proc/${pid}/maps`, MAX_MAPS_BYTES));
    if (startOf() !== startMs) return undefined;
    const usesGreenlets = !maps || maps.length >= MAX_MAPS_BYTES || maps.includes("greenlet");
    const stack = output === undefined ? undefined : parseStack(output, pid, usesGreenlets);
    this.hasReadStack ||= stack !== undefined;
    if (stack) this.failedPids = [];
    else if (!this.hasReadStack || !this.failedPids.includes(pid)) {
      this.failedPids = [...this.failedPids, pid].slice(-REFUSED_AFTER);
    }
    return stack;
  }

  async measureTraffic(): Promise<Map<string, Traffic>> {
    return parseTraffic((await this.run("ss", TRAFFIC_ARGUMENTS)) ?? "");
  }

  async readSocketPeers(): Promise<Map<string, string>> {
    return parseSocketPeers((await this.run("ss", SOCKET_PEER_ARGUMENTS)) ?? "");
  }

  private async run(program: Program, args: readonly string[]): Promise<string | undefined> {
    const result = await this.host.run(program, args, LIMITS);
    if ("output" in result) return result.output;
    if (result.failure === "timeout" && program === "ss") this.ssTimedOutAt = this.host.monotonicMs();
    if (result.failure === "missing") this.found.delete(program);
    return undefined;
  }
}
