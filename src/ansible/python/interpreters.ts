import { unlessGoneOrDenied } from "../../linux/errors.ts";
import type { Files } from "../../linux/host.ts";

/** A program's table of dynamic symbols lies within this many bytes of its start. */
const HEAD_BYTES = 256 * 1024;
/** The functions that CPython's `main` calls: the first since 3.8, the others before. */
const ENTRY_POINTS = ["Py_BytesMain", "Py_Main", "_Py_UnixMain"];
const MAX_REMEMBERED = 200;

/** Recognizes a Python interpreter by the symbols in its executable, whatever the file is called. */
export class Interpreters {
  private readonly byFile = new Map<string, boolean>();

  constructor(private readonly host: Files) {}

  /** Throws if a read fails, so that a module is not taken for some other program for the rest of its life. */
  isPython(pid: number): boolean {
    const path = `/proc/${pid}/exe`;
    const file = unlessGoneOrDenied(() => this.host.stat(path, { followLink: true }));
    if (!file) return false;
    const key = `${file.id} ${file.mtimeMs}`;
    const isPython = this.byFile.get(key) ?? unlessGoneOrDenied(() => this.hasEntryPoint(path));
    if (this.byFile.size >= MAX_REMEMBERED) this.byFile.clear();
    if (isPython !== undefined) this.byFile.set(key, isPython);
    return isPython === true;
  }

  private hasEntryPoint(path: string): boolean {
    const head = this.host.withFile(path, (file) => file.read(0, HEAD_BYTES), { followLink: true });
    return ENTRY_POINTS.some((name) => head.includes(`${name}\0`));
  }
}
