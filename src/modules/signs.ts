import { NEVER, type Scan } from "../core/scan.ts";
import { cpuExcess, usesCpu } from "../proc/activity.ts";
import { isFutex } from "../proc/process.ts";
import type { ModuleSample, Vitals } from "./sample.ts";

/** Every wrapper writes a far larger zip into its directory; one that has written less may not have made it yet. */
export const MIN_UNPACKED_BYTES = 16 * 1024;
/** `{"changed": false}` is the shortest result. */
const MIN_RESULT_BYTES = 16;

/** What a module's vitals have shown over its life. */
export interface Signs {
  vitals: Vitals | undefined;
  onFutex: boolean;
  /** The last scan by which its main thread had run. */
  ranScan: number;
  /** When it last did I/O or used CPU, and since when it has done neither. */
  busyAt: number;
  quietSince: number;
  /** What its worker had read when we first looked, and when we last could. */
  firstReaderBytes: number | undefined;
  readerBytes: number | undefined;
  /** The last scan by which more had reached the worker, if there is enough for a result. Else 0. */
  outputScan: number;
  /** It was seen before it had unpacked itself, so its result was still to come. */
  seenStarting: boolean;
  cpuMs: number;
  cpuExcessMs: number;
}

export function stepSigns(before: Signs | undefined, sample: ModuleSample, scan: Scan): Signs {
  const last = before ?? firstSigns(sample, scan);
  const { vitals } = sample;
  if (!vitals) return { ...last, onFutex: false, quietSince: scan.now };
  const then = last.vitals ?? vitals;
  const cpuExcessMs = cpuExcess(last.cpuExcessMs, sample.cpuMs - last.cpuMs, scan.sinceLastMs);
  const busy = then.io.total !== vitals.io.total || usesCpu(cpuExcessMs);
  const firstReaderBytes = last.firstReaderBytes ?? vitals.readerBytes;
  const readerBytes = vitals.readerBytes ?? last.readerBytes;
  const received = (readerBytes ?? 0) - (firstReaderBytes ?? 0);
  const hasOutput = received >= MIN_RESULT_BYTES && readerBytes !== last.readerBytes;
  return {
    vitals,
    onFutex: vitals.main.state === "S" && isFutex(vitals.wchan),
    ranScan: vitals.main.state === "R" || then.main.sleeps !== vitals.main.sleeps ? scan.number : last.ranScan,
    busyAt: busy ? scan.now : last.busyAt,
    quietSince: busy ? scan.now : last.quietSince,
    firstReaderBytes,
    readerBytes,
    outputScan: hasOutput ? scan.number : last.outputScan,
    seenStarting: last.seenStarting || (firstReaderBytes !== undefined && vitals.io.writtenBytes < MIN_UNPACKED_BYTES),
    cpuMs: sample.cpuMs,
    cpuExcessMs,
  };
}

function firstSigns({ cpuMs }: ModuleSample, { now }: Scan): Signs {
  return {
    vitals: undefined,
    onFutex: false,
    ranScan: 0,
    busyAt: NEVER,
    quietSince: now,
    firstReaderBytes: undefined,
    readerBytes: undefined,
    outputScan: 0,
    seenStarting: false,
    cpuMs,
    cpuExcessMs: 0,
  };
}
