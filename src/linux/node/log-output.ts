import { constants, fstatSync, openSync, writeSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { attempt, errorCode } from "../errors.ts";

const MAX_BACKLOG_BYTES = 256 * 1024;
const FLUSH_MS = 500;
const FLUSH_POLL_MS = 10;
const RETRY_MS = 100;

interface Output {
  /** Writes at once if there is room, so a record is out before the signal that it announces. */
  write(line: string): void;
  /** Gives a slow reader a moment to take the last lines. */
  flush(): Promise<void>;
}

interface Channel {
  write(line: string): void;
  backlogBytes(): number;
}

/** Opens stdout for the log, dropping lines when nobody reads them. pino's destinations would block or grow. */
export function openOutput(onDrop: () => void): Output {
  const channel = (attempt(() => fstatSync(1).isCharacterDevice()) && openTerminal(onDrop)) || openStream(onDrop);
  return {
    write: (line) => (channel.backlogBytes() > MAX_BACKLOG_BYTES ? onDrop() : channel.write(line)),
    async flush() {
      const deadline = performance.now() + FLUSH_MS;
      while (channel.backlogBytes() > 0 && performance.now() < deadline) await sleep(FLUSH_POLL_MS);
    },
  };
}

function openStream(onDrop: () => void): Channel {
  const { stdout } = process;
  let closed = false;
  const onWritten = (error?: Error | null): void => {
    if (!error) return;
    closed ||= errorCode(error) === "EPIPE";
    onDrop();
  };
  // Node blocks on a terminal. If the terminal could not be reopened, only this private call prevents that.
  (stdout as { _handle?: { setBlocking?(on: boolean): void } })._handle?.setBlocking?.(false);
  return {
    write: (line) => (closed ? onDrop() : void stdout.write(line, onWritten)),
    backlogBytes: () => stdout.writableLength,
  };
}

/** Reopens the terminal, so that O_NONBLOCK does not affect the shell that shares it. */
function openTerminal(onDrop: () => void): Channel | undefined {
  const fd = attempt(() => openSync("/proc/self/fd/1", constants.O_WRONLY | constants.O_NONBLOCK | constants.O_NOCTTY));
  if (fd === undefined) return undefined;
  let backlog = Buffer.alloc(0);
  let retry: NodeJS.Timeout | undefined;
  const drain = (): void => {
    try {
      while (backlog.length > 0) backlog = backlog.subarray(writeSync(fd, backlog));
    } catch (error) {
      clearTimeout(retry);
      if (errorCode(error) === "EAGAIN") {
        retry = setTimeout(drain, RETRY_MS);
      } else {
        backlog = Buffer.alloc(0);
        onDrop();
      }
    }
  };
  return {
    write(line) {
      backlog = Buffer.concat([backlog, Buffer.from(line)]);
      drain();
    },
    backlogBytes: () => backlog.length,
  };
}
