import { resolve } from "node:path";
import type { Proc } from "../ansible/process-table.ts";
import { attempt, errnoError, type FileInfo, type Files, type Host, type OpenFile } from "../linux/host.ts";
import { copyString } from "../linux/printable.ts";
import { readCwd, readPipeBirthMs, readVariables, resolveInRoot, rootOf } from "../linux/proc.ts";
import { readBootWallMs } from "../linux/time.ts";

// The AnsiballZ wrapper unpacks itself into ansible_<name>_payload_<random>, and removes that when the module's code
// has ended. The name holds no pid, so the watchdog can only rule out directories that a module cannot own.
// A file's time is compared only with another file's, or with a start time that errs on the early side.

/** Start times, uptime and file times each come in steps of up to 10 ms. */
export const CLOCK_SLACK_MS = 50;
/** Python keeps a result below this size in its buffer until the script has ended. */
const STDOUT_BUFFER_BYTES = 8192;

/** What is known of the directory into which a module unpacks itself. */
export type Payload =
  /** No directory is known yet: the module has not unpacked, is no wrapper, or has not been read that far. */
  | { state: "unpacking" }
  /** `wroteOnlyZip`: the module has written little more than its zip, so no result has left Python's buffer. */
  | { state: "present"; directory: string; wroteOnlyZip: boolean }
  | { state: "gone" }
  | { state: "unknown"; error: string };

interface PayloadEntry {
  name: string;
  /** The latest time at which the directory can have been created, by the wall clock. */
  bornByMs: number;
  /** The module names in the directory's zip, once the zip has been read. */
  modules?: readonly string[];
}

export interface Candidate {
  parent: TempDir;
  entry: PayloadEntry;
}

/** The listings of temporary directories that the modules of one reading share. */
export class Listings {
  readonly tempDirs: TempDirFinder;
  private readonly byId = new Map<string, { notBeforeMs: number; entries: PayloadEntry[] }>();

  constructor(private readonly host: Host) {
    this.tempDirs = new TempDirFinder(host);
  }

  bornSince(dir: TempDir, notBeforeMs: number): PayloadEntry[] {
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
    this.mayHaveUnpacked = (chooseTempDir(tempDirs)?.changedByMs ?? this.notBeforeMs) >= this.notBeforeMs;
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

// The functions below throw on a failed read, so that an unreadable directory never counts as absent.

const PAYLOAD = /^(ansible_.*_payload)_[^/]+$/s;
/** async_wrapper.py is packed like a module, but its directory is no module's, and a short-lived fork removes it. */
const ASYNC_WRAPPER_PAYLOAD = /^ansible_(ansible\.(legacy|builtin)\.)?async_wrapper_payload_/;

const MAX_PAYLOADS = 2000;

/** Every wrapper writes a zip far larger than this, so a module that has written less has not begun to run. */
export const MIN_UNPACKED_BYTES = 16 * 1024;

export function isPayloadName(name: string): boolean {
  return PAYLOAD.test(name) && !ASYNC_WRAPPER_PAYLOAD.test(name);
}

/** The payload directories in `dir`, except those that are certainly older than `notBeforeMs`. */
function listPayloads(host: Files, dir: TempDir, notBeforeMs: number): PayloadEntry[] {
  const found: PayloadEntry[] = [];
  if (dir.changedByMs < notBeforeMs) return found;
  for (const name of host.entries(dir.path)) {
    const info = isPayloadName(name) ? host.stat(`${dir.path}/${name}`) : undefined;
    if (info?.type !== "directory") continue;
    const bornByMs = dir.local ? latestPossibleMs(info.birthtimeMs || info.ctimeMs) : Number.POSITIVE_INFINITY;
    if (bornByMs >= notBeforeMs) found.push({ name, bornByMs });
    if (found.length > MAX_PAYLOADS) throw errnoError("E2BIG", "too many payload directories");
  }
  assertNotReplaced(host, dir);
  return found;
}

function payloadExists(host: Files, dir: TempDir, name: string): boolean {
  const path = `${dir.path}/${name}`;
  if (host.exists(path) || host.stat(path)) return true;
  assertNotReplaced(host, dir);
  return false;
}

/** Every name that the module in a payload directory may go by. Undefined if its zip does not say. */
function readPayloadModules(host: Files, dir: TempDir, name: string): string[] | undefined {
  const files = attempt(() => host.withFile(zipPath(dir, name), listZip)) ?? [];
  // A dot in the name as called becomes a slash: `backup.py` is packed as backup/py.py.
  const names = files
    .filter((file) => !file.endsWith("/__init__.py"))
    .flatMap((file) => /(?:^ansible|\/plugins)\/modules\/(.*)/s.exec(file)?.[1]?.split(/[./]/) ?? []);
  return names.length > 0 ? names.map(copyString) : undefined;
}

function readZipBytes(host: Files, dir: TempDir, name: string): number | undefined {
  return attempt(() => host.withFile(zipPath(dir, name), ({ size }) => size));
}

function zipPath(dir: TempDir, name: string): string {
  return `${dir.path}/${name}/${PAYLOAD.exec(name)?.[1]}.zip`;
}

/** File systems that stamp files with this machine's clock: ext, xfs, btrfs, tmpfs, overlay, zfs, f2fs. */
const LOCAL_FILE_SYSTEMS = new Set([0xef53, 0x58465342, 0x9123683e, 0x01021994, 0x794c7630, 0x2fc12fc1, 0xf2f52010]);

export interface TempDir {
  id: string;
  /** The watchdog's path to the directory, through /proc/PID/root. Valid while the module lives. */
  path: string;
  /** The path as the module sees it. */
  pathInRoot: string;
  writable: boolean;
  /** The file system uses this machine's clock, so file times can be compared with process times. */
  local: boolean;
  /** As of the look-up, no entry had been created or removed since this time. */
  changedByMs: number;
}

/** Finds modules' temporary directories. Each is looked up once, so a later reading needs a new instance. */
export class TempDirFinder {
  /** Keyed by mount namespace, root, working directory and name. */
  private readonly cache = new Map<string, Omit<TempDir, "path"> | undefined>();

  constructor(private readonly host: Files) {}

  /** Every directory that Python's tempfile may have chosen for this module, in the order in which it tries them. */
  find(pid: number, parentPid: number): TempDir[] {
    const { host } = this;
    const root = rootOf(pid);
    const rootId = statOrThrow(host, root).id;
    if (rootId !== statOrThrow(host, rootOf(parentPid)).id) throw errnoError("EXDEV", "the module changed its root");
    const view = `${host.readLink(`/proc/${pid}/ns/mnt`)} ${rootId}`;
    // The module may have changed its working directory since, so its parent's counts too.
    const cwds = [...new Set([readCwd(host, parentPid), readCwd(host, pid)])];
    const names = [...readVariables(host, pid, ["TMPDIR", "TEMP", "TMP"]), "/tmp", "/var/tmp", "/usr/tmp", "."];
    // The wrapper moves to one of these when its working directory is unusable.
    if (cwds.some((cwd) => cwd.endsWith(" (deleted)"))) names.push("/", ...readVariables(host, pid, ["HOME"]));
    const dirs = new Map<string, TempDir>();
    for (const name of names) {
      for (const cwd of name.startsWith("/") ? ["/"] : cwds) {
        const key = `${view} ${cwd} ${name}`;
        // Like Python, resolve ".." in the name before following any link.
        if (!this.cache.has(key)) this.cache.set(key, this.lookUp(root, resolve(cwd, name)));
        const dir = this.cache.get(key);
        if (dir && !dirs.has(dir.id)) dirs.set(dir.id, { ...dir, path: root + dir.pathInRoot });
      }
    }
    return [...dirs.values()];
  }

  private lookUp(root: string, name: string): Omit<TempDir, "path"> | undefined {
    const { host } = this;
    const path = resolveInRoot(host, root, name);
    // Nothing exists under the root of a dead process, so a name counts as missing only if the root is still there.
    const info = statOrThrow(host, path ?? root);
    if (path === undefined || info.type !== "directory") return undefined;
    const local = LOCAL_FILE_SYSTEMS.has(host.fileSystemType(path));
    const changedByMs = local ? latestPossibleMs(info.ctimeMs) : Number.POSITIVE_INFINITY;
    return { id: info.id, pathInRoot: path.slice(root.length), writable: host.isWritable(path), local, changedByMs };
  }
}

/** The directory that Python chooses. */
export function chooseTempDir(dirs: readonly TempDir[]): TempDir | undefined {
  return dirs.find((dir) => dir.writable);
}

/** The latest time that a file time stamp can stand for, since some file systems keep whole seconds only. */
function latestPossibleMs(stampMs: number): number {
  return stampMs + (stampMs % 1000 === 0 ? 1000 : 0);
}

function assertNotReplaced(host: Files, dir: TempDir): void {
  if (statOrThrow(host, dir.path).id !== dir.id) throw errnoError("ESTALE", "the directory was replaced");
}

function statOrThrow(host: Files, path: string): FileInfo {
  const info = host.stat(path, { followLink: true });
  if (!info) throw errnoError("ENOENT", "the directory is gone");
  return info;
}

// Only the names in the central directory are needed (APPNOTE.TXT 4.3.12 and 4.3.16), and nothing is unpacked.

const END_BYTES = 22;
const END_SIGNATURE = 0x06054b50;
const HEADER_BYTES = 46;
const HEADER_SIGNATURE = 0x02014b50;
const MAX_DIRECTORY_BYTES = 1024 * 1024;

/** Throws unless every name was read, since a partial list could rule out the module that owns the zip. */
export function listZip(file: Pick<OpenFile, "size" | "read">): string[] {
  const end = file.read(Math.max(0, file.size - END_BYTES), END_BYTES);
  if (end.length < END_BYTES || end.readUInt32LE(0) !== END_SIGNATURE) throw new SyntaxError("no zip");
  const [count, size, offset] = [end.readUInt16LE(10), end.readUInt32LE(12), end.readUInt32LE(16)];
  const directory = file.read(offset, Math.min(size, MAX_DIRECTORY_BYTES));
  const names: string[] = [];
  let at = 0;
  for (let left = count; left > 0; left--) {
    if (directory.readUInt32LE(at) !== HEADER_SIGNATURE) throw new SyntaxError("broken zip");
    const nameEnd = at + HEADER_BYTES + directory.readUInt16LE(at + 28);
    names.push(directory.toString("latin1", at + HEADER_BYTES, nameEnd));
    at = nameEnd + directory.readUInt16LE(at + 30) + directory.readUInt16LE(at + 32);
  }
  if (at !== size || at !== directory.length) throw new SyntaxError("broken zip");
  return names;
}
