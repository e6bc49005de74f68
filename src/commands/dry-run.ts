import type { Logger } from "pino";
import { errorCode, isGone, withFile } from "../proc/files.ts";
import type { Settings } from "./settings.ts";
import { parseBoolean } from "./values.ts";

/** Whether signals are switched off, by the flag or by the file. */
export class DryRunSwitch {
  on: boolean;
  private reading: string | undefined;

  constructor(
    private readonly settings: Pick<Settings, "dryRun" | "dryRunFile">,
    private readonly log: Logger,
  ) {
    this.on = settings.dryRun;
  }

  refresh(): boolean {
    const { dryRun, dryRunFile } = this.settings;
    if (!dryRun && dryRunFile !== undefined) this.follow(dryRunFile);
    return this.on;
  }

  private follow(file: string): void {
    const value = readSwitch(file);
    const wasOn = this.on;
    // Someone wrote something there, and may have meant "stop". Unknown means no kill.
    this.on = value !== false;
    if (String(value) === this.reading) return;
    this.reading = String(value);
    const record = { event: "dry_run", dryRun: this.on, file };
    if (typeof value === "string") this.log.warn(record, `--dry-run-file ${value}, so dry run is on`);
    else if (this.on !== wasOn) this.log.info(record, `dry run is ${this.on ? "on" : "off"}`);
  }
}

/** The file's value, or what is wrong with it. Missing and empty are false, as for an annotation that is not set. */
function readSwitch(path: string): boolean | string {
  try {
    const bytes = Buffer.from(path).toString("latin1");
    const text = withFile(bytes, (file) => file.read(0, 64).toString(), { followLink: true }).trim();
    const word = text.replace(/^(["'])(.*)\1$/, "$2");
    return word === "" ? false : (parseBoolean(word) ?? "holds none of true/false, yes/no, on/off or 1/0");
  } catch (error) {
    return isGone(error) ? false : `cannot be read (${errorCode(error)})`;
  }
}
