import { readdirSync, readFileSync } from "node:fs";
import { dirname, join, relative } from "node:path";
import { fileURLToPath } from "node:url";
import { expect, it } from "vitest";

const SRC = fileURLToPath(new URL("../../src", import.meta.url));
/** Each folder may import only from those before it, as docs/design/architecture.md says. */
const ORDER = ["linux", "ansible", "model", "hangs", "reconciles", "inspection", "report", "cli"];

const files = readdirSync(SRC, { recursive: true }).filter((file) => file.endsWith(".ts"));
const sourceOf = (file) => readFileSync(join(SRC, file), "utf8");
const rankOf = (file) => ORDER.indexOf(file.split("/")[0]);

it("has these top folders in src, and in the unit tests no others", () => {
  expect(readdirSync(SRC).sort()).toEqual(ORDER.toSorted());
  const testFolders = readdirSync(new URL(".", import.meta.url)).filter((name) => !name.endsWith(".ts"));
  expect(ORDER).toEqual(expect.arrayContaining(testFolders));
});

const imports = files.flatMap((file) =>
  [...sourceOf(file).matchAll(/"(\.[^"]+\.ts)"/g)].map(([, path]) => [
    file,
    relative(SRC, join(SRC, dirname(file), path)),
  ]),
);

it("has no import cycle, even of types", () => {
  const isInCycle = (start) => {
    const reached = new Set([start]);
    for (const from of reached) for (const [file, imported] of imports) if (file === from) reached.add(imported);
    return imports.some(([file, imported]) => imported === start && reached.has(file));
  };
  expect(files.filter(isInCycle)).toEqual([]);
});

it("imports one way only between the folders", () => {
  expect(imports.length).toBeGreaterThan(files.length);
  expect(imports.filter(([file, imported]) => rankOf(imported) > rankOf(file))).toEqual([]);
});

it("asks the host for a SIGKILL in one file only", () => {
  expect(files.filter((file) => /\.signal\([^)]*SIGKILL/.test(sourceOf(file)))).toEqual(["linux/signal.ts"]);
});
