/** Apart from the run for TCP, whose long lines `ss` would pad each of these to. */
export const FAR_END_ARGUMENTS = ["-xHn"];

/** Reads from `ss` the inode at the far end of each local socket, which /proc does not give. Unknown ones are left out. */
export function parseFarEnds(output: string): Map<string, string> {
  const farEnds = new Map<string, string>();
  for (const [, near, far] of output.matchAll(/^u_\w+ +ESTAB .* (-?\d+) +\* (-?[1-9]\d*) *$/gm)) {
    // ss prints them as signed numbers.
    farEnds.set(String(Number(near) >>> 0), String(Number(far) >>> 0));
  }
  return farEnds;
}
