import { cpSync } from "node:fs";
import { REPO } from "./sandbox.ts";
import { readIfThere, until } from "./wait.ts";

/** The `environment` of a task whose Python takes these steps first; see fixtures/slow_start. */
export function slowStart(box, steps, { seconds = 3600, id = "slow" } = {}) {
  cpSync(`${REPO}test/fixtures/slow_start`, box.mkdir(id), { recursive: true });
  const mark = box.path(`${id}/mark`);
  return {
    environment: { PYTHONPATH: box.path(id), SLOW_START: steps, SLOW_MARK: mark, SLOW_SECONDS: String(seconds) },
    /** Its pid, once it has begun its n-th wait. */
    waiting: async (n = 1) => Number(await until("Python to block", () => readIfThere(`${mark}.${n}`))),
  };
}
