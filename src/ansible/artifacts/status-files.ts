import { attempt } from "../../linux/errors.ts";
import type { Host } from "../../linux/host.ts";

// The small files of a run's artifacts directory, which the runner writes as it ends.

const RECAP_BYTES = 4096;

export type Status = { outcome: "successful" | "failed"; endedMs: number } | { outcome: "interrupted" | "unknown" };

/** The runner's exit status is no guide: it can be 0 after its playbook was killed. */
export function readStatus(host: Host, runDir: string): Status {
  const status = readWord(host, `${runDir}/status`);
  if (status?.word === "successful") return { outcome: "successful", endedMs: status.writtenMs };
  if (status && ["failed", "timeout", "canceled"].includes(status.word)) {
    return { outcome: "failed", endedMs: status.writtenMs };
  }
  // A directory that was removed while it was held open lists as empty. `rc` is written after `status`.
  const names = attempt(() => host.list(runDir)) ?? [];
  const cutOff = names.length > 0 && !names.includes("status") && !names.includes("rc");
  return { outcome: cutOff ? "interrupted" : "unknown" };
}

/** The runner writes "None" for a playbook that had no exit status, and a negative number in subprocess mode. */
export function playbookDiedOfSignal(host: Host, runDir: string): boolean {
  return /^(None|-\d+)$/.test(readWord(host, `${runDir}/rc`)?.word ?? "");
}

/** Whether the output ends in a recap with no failed or rescued task. It spares the listing of the events. */
export function hasCleanRecap(host: Host, runDir: string): boolean {
  const tail = attempt(() =>
    host.withFile(`${runDir}/stdout`, (file) =>
      file.read(Math.max(0, file.size - RECAP_BYTES), RECAP_BYTES).toString("latin1"),
    ),
  );
  const recap =
    tail
      ?.split(/^PLAY RECAP /m)
      .slice(1)
      .at(-1) ?? "";
  return /rescued=0/.test(recap) && !/(failed|rescued)=[1-9]/.test(recap);
}

function readWord(host: Host, path: string): { word: string; writtenMs: number } | undefined {
  return attempt(() =>
    host.withFile(path, (file) => ({ word: file.read(0, 32).toString().trim(), writtenMs: file.mtimeMs })),
  );
}
