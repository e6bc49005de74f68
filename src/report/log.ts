import { setTimeout as sleep } from "node:timers/promises";
import { type LevelWithSilent, type Logger, pino } from "pino";

const MAX_BACKLOG_BYTES = 256 * 1024;
const FLUSH_MS = 500;

/**
 * JSON lines on stdout. When nobody reads them they are dropped: pino's own destinations would block or grow.
 * Node writes a line at once if there is room, so a record is out before the signal that it announces.
 */
export function createLogger(level: LevelWithSilent, onDrop: () => void): Logger {
  const { stdout } = process;
  let closed = false;
  const written = (error?: Error | null): void => {
    if (!error) return;
    closed ||= (error as NodeJS.ErrnoException).code === "EPIPE";
    onDrop();
  };
  const write = (line: string): void => {
    if (closed || stdout.writableLength > MAX_BACKLOG_BYTES) onDrop();
    else stdout.write(line, written);
  };
  return pino({ level, base: undefined }, { write });
}

/** Gives a slow reader a moment to take the last lines. */
export async function flushOutput(): Promise<void> {
  const deadline = performance.now() + FLUSH_MS;
  while (process.stdout.writableLength > 0 && performance.now() < deadline) await sleep(10);
}
