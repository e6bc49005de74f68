import type { Logger } from "pino";
import { errorCode } from "../proc/files.ts";
import type { Blindness } from "../track/sight.ts";
import type { Counters } from "./counters.ts";
import { describeBlindness } from "./words.ts";

/** An error is logged again only after it has stayed away for this long. */
const ERROR_QUIET_MS = 600_000;

/** Says what is wrong with the watchdog itself, once and not at every scan. */
export class HealthReporter {
  private readonly lastErrorAt = new Map<string, number>();
  private announcedBlind = false;
  private readonly explained = new Set<string>();

  constructor(
    private readonly log: Logger,
    private readonly counters: Counters,
  ) {}

  error(error: unknown): void {
    this.counters.scanErrors.inc();
    const code = errorCode(error);
    const lastAt = this.lastErrorAt.get(code) ?? Number.NEGATIVE_INFINITY;
    this.lastErrorAt.set(code, performance.now());
    if (performance.now() - lastAt < ERROR_QUIET_MS) return;
    // The frames, but never the message, which can quote a path or a file's content.
    const frames = error instanceof Error ? error.stack?.slice(String(error).length).match(/(?<=^ +at )\S+/gm) : [];
    this.log.error(
      { event: "scan_error", error: code, at: frames?.slice(0, 5) },
      "a read failed; whatever it leaves unknown is not ended",
    );
  }

  sight(blindness: Blindness | undefined): void {
    if (!blindness) {
      if (this.announcedBlind) this.log.info({ event: "sighted" }, "can inspect processes now");
      this.announcedBlind = false;
      return;
    }
    const { summary, nextStep } = describeBlindness(blindness);
    // Once per fix, and not for each new run of an operator that we cannot read.
    if (this.explained.has(nextStep)) return;
    this.explained.add(nextStep);
    this.announcedBlind = true;
    this.log.warn({ event: "blind", problem: blindness.problem, fix: nextStep }, `${summary}. ${nextStep}`);
  }
}
