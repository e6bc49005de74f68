import { execFileSync } from "node:child_process";
import { describe, expect } from "vitest";
import { expectLeftAlone, it, release } from "../support/fixtures.ts";
import { expectCured, expectSpared, reconcile, start } from "../support/modules.ts";
import { named } from "../support/operator.ts";
import { ask, refusal } from "../support/stalls.ts";
import { isRunning } from "../support/wait.ts";
import { CLI, execute } from "../support/watchdog.ts";

// Evidence that is missing, late or misleading must never permit a signal, nor block a cure for good.

const DEMO = "AWX/prod/demo";

const NO_SIDECAR = ["--listen", "127.0.0.1:0"];

/** A PATH whose py-spy gives only those frames of the real one for which `keep`, a Python expression, holds. */
function pySpyKeeping(box, keep) {
  const real = execFileSync("sh", ["-c", "command -v py-spy"], { encoding: "utf8" }).trim();
  const script = `#!/usr/bin/env python3
import json, subprocess, sys
threads = json.loads(subprocess.check_output([${JSON.stringify(real)}, *sys.argv[1:]]))
for thread in threads:
    thread["frames"] = [frame for frame in thread["frames"] if ${keep}]
print(json.dumps(threads))
`;
  box.write("spy/py-spy", script, 0o755);
  return { PATH: `${box.path("spy")}:${process.env.PATH}` };
}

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

  it("does not end a module while the directory that it names exists, even with SIGINT reset", async ({
    box,
    watchWith,
  }) => {
    const env = pySpyKeeping(box, `frame["name"] == "wait"`);
    const watchdog = await watchWith("on", [], { env });
    const { run, pid } = await start(box, "work_sigint", { says: "stdout" });
    await expectSpared(watchdog, run, { pid, state: "working", reason: /may be its payload directory/ });
  });

  it("does not let cure end a module of which py-spy got only a generator", async ({ box }) => {
    const { run, pid } = await reconcile(box, "work_in_generator");
    const argv = [process.execPath, CLI, "cure", DEMO, "--root-pid", String(box.operator.pid), ...NO_SIDECAR];
    const answer = await execute(argv, pySpyKeeping(box, `frame["name"] == "count"`));
    expect(answer).toEqual(refusal(/does not show that it has finished/));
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

describe.concurrent("cure and abort", () => {
  it("refuse while a sidecar does not answer, unless forced", async ({ box, watch }) => {
    const watchdog = await watch(["--dry-run"]);
    const { run, pid } = await reconcile(box, "hang_thread");
    await watchdog.record("hang");
    watchdog.child.kill("SIGSTOP");
    const answers = ["cure", "abort"].map((name) => ask(box, watchdog, name, DEMO, "--stall-after", "1s"));
    const refused = refusal(/sidecar.*not known whether dry run is on.*--force/);
    expect(await Promise.all(answers)).toEqual([refused, refused]);
    expect(isRunning(pid)).toBe(true);
    expect(await ask(box, watchdog, "cure", DEMO, "--force")).toMatchObject({ status: 0 });
    await run.succeeds();
  });

  it("cure goes by the sidecar's proof once a younger call of the module runs", async ({ box, watchWith }) => {
    const watchdog = await watchWith("off");
    const { run, pid } = await reconcile(box, "late_quiet_child");
    await watchdog.verdict(/finished, but it has a child/);
    const twin = await reconcile(box, "work_lock", {}, named("twin"));
    const cure = (resource) => ask(box, watchdog, "cure", resource, "--stacks", "off");
    expect(await cure("AWX/prod/twin")).toEqual(refusal(/does not show that it has finished/));
    expect(await cure(DEMO)).toMatchObject({ status: 0, stdout: expect.not.stringContaining("forced") });
    expect(await watchdog.record("hang")).toMatchObject({ pid, by: "command", proof: "directory" });
    release(twin.pid);
    await Promise.all([run.succeeds(), twin.run.succeeds()]);
  });
});
