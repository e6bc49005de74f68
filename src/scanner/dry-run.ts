import { errorCode, isGone } from "../linux/errors.ts";
import type { Files } from "../linux/host.ts";
import { parseBoolean } from "../model/boolean.ts";
import type { DryRunReading } from "./health.ts";

/** Whether signals are switched off, by the flag or by the file. Missing and empty are false, as for an annotation that is not set. */
export function readDryRun(host: Files, flag: boolean, file: string | undefined): DryRunReading {
  if (flag || file === undefined) return { on: flag };
  // Someone wrote something there, and may have meant "stop". Unknown means no kill.
  const unknown = (trouble: string): DryRunReading => ({ on: true, file, trouble });
  try {
    const path = Buffer.from(file).toString("latin1");
    const text = host.withFile(path, (opened) => opened.read(0, 64).toString(), { followLink: true }).trim();
    const word = text.replace(/^(["'])(.*)\1$/, "$2");
    const on = word === "" ? false : parseBoolean(word);
    return on === undefined ? unknown("holds none of true/false, yes/no, on/off or 1/0") : { on, file };
  } catch (error) {
    return isGone(error) ? { on: false, file } : unknown(`cannot be read (${errorCode(error)})`);
  }
}
