import { setTimeout as sleep } from "node:timers/promises";
import { errorCode } from "../host.ts";

const MAX_BACKLOG_BYTES = 256 * 1024;
const FLUSH_MS = 500;
const FLUSH_POLL_MS = 10;

interface Output {
  /** Writes at once if there is room, so a record is out before the signal that it announces. */
  write(line: string): void;
  /** Gives a slow reader a moment to take the last lines. */
  flush(): Promise<void>;
}

/** Opens stdout for the log, dropping lines when nobody reads them. pino's destinations would block or grow. */
export function openOutput(onDrop: () => void): Output {
  const { stdout } = process;
  let isClosed = false;
  const onWritten = (error?: Error | null): void => {
    if (!error) return;
    isClosed ||= errorCode(error) === "EPIPE";
    onDrop();
  };
  // Node blocks on a terminal, and only this private call prevents that.
  (stdout as { _handle?: { setBlocking?(on: boolean): void } })._handle?.setBlocking?.(false);
  return {
    write(line) {
      if (isClosed || stdout.writableLength > MAX_BACKLOG_BYTES) onDrop();
      else stdout.write(line, onWritten);
    },
    async flush() {
      const deadline = performance.now() + FLUSH_MS;
      while (stdout.writableLength > 0 && performance.now() < deadline) await sleep(FLUSH_POLL_MS);
    },
  };
}
