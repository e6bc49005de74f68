import type { OpenFile } from "../../linux/host.ts";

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
