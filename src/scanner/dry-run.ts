import { errorCode, isGone } from "../linux/errors.ts";
import type { Files } from "../linux/host.ts";
import { parseBoolean } from "../model/boolean.ts";

const MAX_BYTES = 64;

export interface DryRunReading {
  on: boolean;
  /** Set if --dry-run-file decides. `trouble` says what is wrong with that file. */
  file?: string;
  trouble?: string;
}

/** Whether the flag or the file switches signals off. A missing or empty file is false, like an unset annotation. */
export function readDryRun(host: Files, flag: boolean, file: string | undefined): DryRunReading {
  if (flag || file === undefined) return { on: flag };
  // A file that cannot be read or understood may have been meant as "stop", so it turns dry run on.
  const unknown = (trouble: string): DryRunReading => ({ on: true, file, trouble });
  try {
    const path = Buffer.from(file).toString("latin1");
    const text = host.withFile(path, (opened) => opened.read(0, MAX_BYTES).toString(), { followLink: true }).trim();
    const value = text.replace(/^(["'])(.*)\1$/, "$2");
    const on = value === "" ? false : parseBoolean(value);
    return on === undefined ? unknown("holds none of true/false, yes/no, on/off or 1/0") : { on, file };
  } catch (error) {
    return isGone(error) ? { on: false, file } : unknown(`cannot be read (${errorCode(error)})`);
  }
}
