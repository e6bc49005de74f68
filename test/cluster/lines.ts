// Where the test operator's Python waits.
import { readFileSync } from "node:fs";

function where(path, name, code) {
  const source = readFileSync(path, "utf8");
  const line = source.slice(0, source.indexOf(code) + code.length).split("\n").length;
  return new RegExp(`${name} \\(\\S*${path.split("/").at(-1)}:${line}\\)`);
}

export const FINALIZER = where("test/fixtures/library/scenario.py", "__del__", "def __del__(self):\n");
export const DEADLOCK = where(
  "test/fixtures/action_plugins/deadlock.py",
  "run",
  "lock.acquire()\n        lock.acquire()",
);
