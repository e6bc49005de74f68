import { describe, expect } from "vitest";
import { expectLeftAlone, it, release } from "../support/fixtures.ts";
import { expectCured, expectSpared, reconcile, start } from "../support/modules.ts";
import { ask, refusal } from "../support/stalls.ts";

// Evidence that is missing, late or misleading must never permit a signal, nor block a cure for good.

const DEMO = "AWX/prod/demo";

describe.concurrent("a stack with frames missing", () => {
  // Python 3.6 cannot decode this path in the C locale, and py-spy then leaves out the wrapper's frames.
  it("does not end a working module whose wrapper has a path that is not ASCII [versions]", async ({
    box,
    watchWith,
  }) => {
    const watchdog = await watchWith("on");
    box.env.ANSIBLE_REMOTE_TEMP = box.path("home/café");
    const environment = { LC_ALL: "C", PYTHONUTF8: "0", PYTHONCOERCECLOCALE: "0" };
    const { run, pid } = await reconcile(box, "work_lock", { says: "stdout", environment });
    await expectLeftAlone(watchdog, { pid, state: "working", reason: /its stack shows/ });
    expect(await ask(box, watchdog, "cure", DEMO)).toEqual(refusal(/does not show that it has finished/));
    release(pid);
    await run.succeeds();
  });

  it("still proves a hang in a library's finalizer, beside a working twin [versions]", async ({ box, watchWith }) => {
    const hung = await start(box, "hang_library_del");
    const twin = await start(box);
    const watchdog = await watchWith("on");
    const record = { proof: "stack", phase: "finalization", where: expect.stringContaining("threading.py") };
    await expectCured(watchdog, hung.run, { module: hung.module, record });
    await expectSpared(watchdog, twin.run, { pid: twin.pid });
  });
});
