import { attempt } from "../../linux/errors.ts";
import type { Host } from "../../linux/host.ts";
import { readTail } from "./files.ts";

// The small files of a run's artifacts directory, which the runner writes as it ends.

const RECAP_BYTES = 4096;

type Status = { outcome: "successful" | "failed"; endedMs: number } | { outcome: "interrupted" | "unknown" };

/** Reads the `status` file. The runner's exit status is no guide, as it can be 0 after the playbook was killed. */
export function readStatus(host: Host, runDir: string): Status {
  const status = readValue(host, `${runDir}/status`);
  if (status?.value === "successful") return { outcome: "successful", endedMs: status.writtenMs };
  if (status && ["failed", "timeout", "canceled"].includes(status.value)) {
    return { outcome: "failed", endedMs: status.writtenMs };
  }
  // A directory that was removed while it was held open lists as empty. `rc` is written after `status`.
  const names = attempt(() => host.list(runDir)) ?? [];
  const isInterrupted = names.length > 0 && !names.includes("status") && !names.includes("rc");
  return { outcome: isInterrupted ? "interrupted" : "unknown" };
}

/** The runner's own word for the outcome, which tells a failure from a timeout or a cancellation. */
export function readStatusWord(host: Host, runDir: string): string | undefined {
  return readValue(host, `${runDir}/status`)?.value;
}

/** The runner writes "None" for a playbook that had no exit status, and a negative number in subprocess mode. */
export function playbookDiedOfSignal(host: Host, runDir: string): boolean {
  return /^(None|-\d+)$/.test(readValue(host, `${runDir}/rc`)?.value ?? "");
}

/** Whether stdout ends in a recap with no failed or rescued task, which makes listing the events needless. */
export function hasCleanRecap(host: Host, runDir: string): boolean {
  const tail = attempt(() => host.withFile(`${runDir}/stdout`, (file) => readTail(file, RECAP_BYTES))) ?? "";
  const [, ...recaps] = tail.split(/^PLAY RECAP /m);
  const recap = recaps.at(-1) ?? "";
  return /rescued=0/.test(recap) && !/(failed|rescued)=[1-9]/.test(recap);
}

function readValue(host: Host, path: string): { value: string; writtenMs: number } | undefined {
  return attempt(() =>
    host.withFile(path, (file) => ({ value: file.read(0, 32).toString().trim(), writtenMs: file.mtimeMs })),
  );
}
