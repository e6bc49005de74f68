import { link, writeFile } from "node:fs/promises";

/** Below the number of hard links that file systems allow. */
const BATCH = 5000;

/** Makes many files of one content. Hard links, and off the event loop: other tests wait on it meanwhile. */
export async function writeMany(count, pathOf, content = "") {
  for (let first = 0; first < count; first += BATCH) {
    await writeFile(pathOf(first), content);
    const rest = Array.from({ length: Math.min(BATCH, count - first) - 1 }, (_, index) => pathOf(first + 1 + index));
    await Promise.all(rest.map((path) => link(pathOf(first), path)));
  }
}
