import {
  listPayloads,
  MIN_UNPACKED_BYTES,
  mayHaveUnpacked,
  type PayloadEntry,
  payloadExists,
  readPayloadModules,
  readZipBytes,
  type TempDir,
  TempDirFinder,
} from "../ansible/payload.ts";
import type { Proc } from "../ansible/process-table.ts";
import type { Host } from "../linux/host.ts";
import { readPipeBirthMs, readVariables } from "../linux/proc.ts";
import { readBootWallMs } from "../linux/time.ts";

// A payload directory's name holds no pid, so the watchdog can only rule out directories that a module cannot own.
// A file's time is compared only with another file's, or with a start time that errs on the early side.

/** Start times, uptime and file times each come in steps of up to 10 ms. */
export const CLOCK_SLACK_MS = 50;
/** Python keeps a result below this size in its buffer until the script has ended. */
const STDOUT_BUFFER_BYTES = 8192;

/** What is known of the directory into which a module unpacks itself. */
export type Payload =
  /** No directory is known yet: the module has not unpacked, is no wrapper, or has not been read that far. */
  | { state: "unpacking" }
  /** `wroteOnlyZip`: beyond the zip, the module has written too little for a result that Python would not buffer. */
  | { state: "present"; directory: string; wroteOnlyZip: boolean }
  | { state: "gone" }
  | { state: "unknown"; error: string };

interface ListedPayload extends PayloadEntry {
  /** The module names in the directory's zip, once the zip has been read. */
  modules?: readonly string[];
}

export interface Candidate {
  parent: TempDir;
  entry: ListedPayload;
}

/** The listings of temporary directories that the modules of one reading share. */
export class Listings {
  readonly tempDirs: TempDirFinder;
  private readonly byId = new Map<string, { notBeforeMs: number; entries: ListedPayload[] }>();

  constructor(private readonly host: Host) {
    this.tempDirs = new TempDirFinder(host);
  }

  bornSince(dir: TempDir, notBeforeMs: number): ListedPayload[] {
    const cached = this.byId.get(dir.id);
    if (cached && cached.notBeforeMs <= notBeforeMs)
      return cached.entries.filter((entry) => entry.bornByMs >= notBeforeMs);
    const entries = listPayloads(this.host, dir, notBeforeMs);
    this.byId.set(dir.id, { notBeforeMs, entries });
    return entries;
  }
}

/** The payload directories that may be a module's own: born after the module, and present once it had unpacked. */
export class PayloadCandidates {
  /** Empty until the module has unpacked. */
  tempDirs: readonly TempDir[] = [];
  /** False while nothing has been made in the module's temporary directory since it started. */
  private mayHaveUnpacked = false;
  private candidates: Candidate[] = [];
  /** How many bytes the module had written at the last listing. */
  private listedAtBytes = 0;
  private notBeforeMs = Number.POSITIVE_INFINITY;
  /** While the module has written fewer bytes than this, any result is still in its buffer. */
  private bufferedUpTo: { of: Candidate; bytes: number } | undefined;

  constructor(
    private readonly host: Host,
    private readonly module: Proc,
  ) {}

  /** `writtenBytes` must have been read before any of the `listings`. Throws rather than overlook a directory. */
  read(writtenBytes: number, listings: Listings): Payload {
    let candidate = this.firstRemaining();
    // Enough for a zip has been written since the last listing, so the module may have made its directory only now.
    if (!candidate && writtenBytes - this.listedAtBytes >= MIN_UNPACKED_BYTES) {
      this.list(listings);
      this.listedAtBytes = writtenBytes;
      candidate = this.firstRemaining();
    }
    if (!candidate) return { state: this.mayHaveUnpacked ? "gone" : "unpacking" };
    return { state: "present", directory: candidate.entry.name, wroteOnlyZip: this.isOnlyZip(writtenBytes, candidate) };
  }

  /** Like `read`, once a stack has named the module's own directory. No other directory matters then. */
  readOwn(nameOnStack: string, writtenBytes: number, listings: Listings): Payload {
    const name = Buffer.from(nameOnStack).toString("latin1");
    if (this.tempDirs.length === 0) this.list(listings);
    const parent = this.tempDirs.find((dir) => payloadExists(this.host, dir, name));
    if (!parent) return { state: "gone" };
    const own = this.candidates.find(({ entry }) => entry.name === name);
    return { state: "present", directory: name, wroteOnlyZip: own !== undefined && this.isOnlyZip(writtenBytes, own) };
  }

  /** Lists the temporary directories, and returns every directory that may be the module's own. */
  findAll(listings: Listings): Candidate[] {
    this.list(listings);
    return this.candidates.filter((candidate) => this.mayBeOwn(candidate));
  }

  private list(listings: Listings): void {
    const { pid, stat } = this.module;
    // The pipes carry the wall clock as it was when the module started, whatever the clock has done since.
    const pipesMs = readPipeBirthMs(this.host, pid) ?? Number.NEGATIVE_INFINITY;
    const startedMs = Math.min(pipesMs, readBootWallMs(this.host) + stat.startMs);
    this.notBeforeMs = Math.min(this.notBeforeMs, startedMs - CLOCK_SLACK_MS);
    const tempDirs = listings.tempDirs.find(pid, stat.ppid);
    this.candidates = tempDirs.flatMap((parent) =>
      listings.bornSince(parent, this.notBeforeMs).map((entry) => ({ parent, entry })),
    );
    this.tempDirs = tempDirs;
    this.mayHaveUnpacked = mayHaveUnpacked(tempDirs, this.notBeforeMs);
  }

  private firstRemaining(): Candidate | undefined {
    return this.candidates.find((candidate) => this.mayBeOwn(candidate));
  }

  private mayBeOwn(candidate: Candidate): boolean {
    const { host, module } = this;
    return payloadExists(host, candidate.parent, candidate.entry.name) && mayBelongTo(host, module, candidate);
  }

  private isOnlyZip(writtenBytes: number, candidate: Candidate): boolean {
    if (this.bufferedUpTo?.of !== candidate) {
      const zipBytes = readZipBytes(this.host, candidate.parent, candidate.entry.name) ?? 0;
      const isBuffered = readVariables(this.host, this.module.pid, ["PYTHONUNBUFFERED"]).length === 0;
      this.bufferedUpTo = { of: candidate, bytes: isBuffered ? zipBytes + STDOUT_BUFFER_BYTES : 0 };
    }
    return writtenBytes < this.bufferedUpTo.bytes;
  }
}

/** False only if both the directory's name and its zip are those of another module. */
export function mayBelongTo(host: Host, { command }: Proc, { parent, entry }: Candidate): boolean {
  // For other file names, Ansible lists the module in the zip under the name by which it was called.
  if (command?.kind !== "module_file" || !/\/AnsiballZ_\w+\.py$/.test(command.script ?? "")) return true;
  const { name } = command;
  if (entry.name.startsWith(`ansible_${name}_payload_`) || entry.name.includes(`.${name}_payload_`)) return true;
  entry.modules ??= readPayloadModules(host, parent, entry.name);
  // A deprecated module's file has an underscore that its name in the zip may lack.
  const trimUnderscores = (text: string): string => text.replace(/^_+/, "");
  return entry.modules?.map(trimUnderscores).includes(trimUnderscores(name)) ?? true;
}
