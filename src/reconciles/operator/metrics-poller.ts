import type { Proc } from "../../ansible/processes/command-line.ts";
import { errorCode } from "../../linux/errors.ts";
import type { Host, Timer } from "../../linux/host.ts";
import { readToken } from "../../linux/service-account.ts";
import type { MetricsProblem } from "../../model/operator.ts";
import { type Endpoint, findEndpoint } from "./metrics-endpoint.ts";
import { type OperatorMetrics, parseOperatorMetrics } from "./metrics-text.ts";

/** A resource takes about 150 bytes of the reply. */
const LIMITS = { timeoutMs: 5000, maxBytes: 4 * 1024 * 1024 };
const MIN_DELAY_MS = 1000;

/** One attempt to read the operator's metrics. */
export type MetricsReading = { operatorId: string; startedWallMs: number } & (
  | { metrics: OperatorMetrics; problem?: undefined }
  | { metrics?: undefined; problem: MetricsProblem }
);

/** Reads the operator's own metrics on a timer of its own, so that no scan ever waits for the operator. */
export class MetricsPoller {
  /** The newest reading, until a scan takes it. */
  unseen: MetricsReading | undefined;
  /** Resolves when the read that is under way has ended. */
  pending: Promise<void> | undefined;
  private target: { process: Proc; foundAt: number; endpoint?: Endpoint } | undefined;
  private readonly timer: Timer;

  /** `setting` is `auto`, `off` or a URL. */
  constructor(
    private readonly host: Host,
    private readonly setting: string,
    private readonly periodMs: number,
  ) {
    this.timer = host.timer(() => void this.poll());
  }

  /** Names the operator whose metrics are read from now on. */
  follow(process: Proc | undefined): void {
    if (process === this.target?.process) return;
    this.target = process && { process, foundAt: this.host.monotonicMs() };
    this.unseen = undefined;
    this.timer.clear();
    if (process) void this.poll();
  }

  take(): MetricsReading | undefined {
    const { unseen } = this;
    this.unseen = undefined;
    return unseen;
  }

  /** Starts a read, unless one is under way. Never rejects. */
  poll(): Promise<void> {
    this.pending ??= this.readAndPlanNext().finally(() => {
      this.pending = undefined;
    });
    return this.pending;
  }

  private async readAndPlanNext(): Promise<void> {
    const { host } = this;
    // Let the scan that found the operator end first.
    await host.sleep(0);
    const { target } = this;
    if (!target) return;
    const [startedAt, startedWallMs] = [host.monotonicMs(), host.wallMs()];
    const result = await this.read(target).catch(
      (error: unknown): MetricsProblem => ({ problem: "failed", error: errorCode(error) }),
    );
    const isProblem = "problem" in result;
    if (isProblem) target.endpoint = undefined;
    const reading = isProblem ? { problem: result } : { metrics: result };
    if (target === this.target) this.unseen = { operatorId: target.process.id, startedWallMs, ...reading };
    if (!this.target || this.setting === "off") return;
    // An operator opens its port and takes the lease soon after it starts, so the first reads come quickly.
    const delayMs = Math.min(this.periodMs, Math.max(MIN_DELAY_MS, startedAt - this.target.foundAt));
    this.timer.set(Math.max(0, startedAt + delayMs - host.monotonicMs()));
  }

  private async read(target: NonNullable<MetricsPoller["target"]>): Promise<OperatorMetrics | MetricsProblem> {
    if (this.setting === "off") return { problem: "off" };
    const endpoint = target.endpoint ?? findEndpoint(this.host, target.process.pid, this.setting);
    if ("problem" in endpoint) return endpoint;
    target.endpoint = endpoint;
    const token = endpoint.needsToken ? readToken(this.host) : undefined;
    if (endpoint.needsToken && !token) return { problem: "no_token" };
    const { status, body, isCut } = await this.host.get(endpoint.url, LIMITS, token);
    if (status === 401 || status === 403)
      return token ? { problem: "forbidden" } : { problem: "needs_token", port: new URL(endpoint.url).port };
    if (status !== 200) return { problem: "failed", error: `HTTP ${status}` };
    if (isCut) return { problem: "failed", error: "the reply is over 4 MiB" };
    return parseOperatorMetrics(body) ?? { problem: "failed", error: "the reply is malformed" };
  }
}
