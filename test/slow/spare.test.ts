import { chmodSync, cpSync, readFileSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { describe, expect } from "vitest";
import { expectLeftAlone, it, release } from "../support/fixtures.ts";
import { expectSpared, MAY_BE_OWN, NO_PATIENCE, payloadsIn, start, startAll, UNPROVEN } from "../support/modules.ts";
import { slowStart } from "../support/slow-start.ts";

describe.concurrent("with stacks on and off, a module is spared", () => {
  it("when tempfile.tempdir moved the directory [versions]", async ({ box, watchBoth }) => {
    const { environment } = slowStart(box, "move");
    const { run, pid } = await start(box, "work_lock", { environment });
    expect(payloadsIn(box.path("slow"))).toHaveLength(1);
    rmSync(box.write("tmp/passing", ""));
    await expectSpared(await watchBoth(NO_PATIENCE), run, { pid, ...UNPROVEN });
  });

  it("when it has written plenty and blocks before it unpacks, in a TMPDIR that others use [versions]", async ({
    box,
    watchBoth,
  }) => {
    const reason = /its stack shows|it is starting|written no result|not seen to write/;
    const early = await watchBoth();
    const { environment, waiting } = slowStart(box, "wait write wait");
    const run = await box.playbook(box.scenario("ok", { environment }).tasks);
    const pid = await waiting();
    rmSync(box.write("tmp/passing", ""));
    await expectLeftAlone(early, { pid, reason });
    release(pid);
    await waiting(2);
    await expectSpared([...early, ...(await watchBoth())], run, { pid, reason });
  });
});

// Each of these makes a working module's directory easy to miss, and without a stack a miss would end a
// module that has printed other text.
describe.concurrent("without stacks, a working module is spared", () => {
  it("when it was called by a name that redirects to another, or by its file's name [versions]", async ({
    box,
    watchWith,
  }) => {
    const collection = "collections/ansible_collections/acme/cloud";
    const modules = box.mkdir(`${collection}/plugins/modules`);
    cpSync(box.path("library/scenario.py"), `${modules}/s3_object.py`);
    // Ansible 2.9 has no routing, and follows links.
    if (process.env.MATRIX_ANSIBLE === "2.9") symlinkSync("s3_object.py", `${modules}/aws_s3.py`);
    box.write(
      `${collection}/meta/runtime.yml`,
      "plugin_routing: {modules: {aws_s3: {redirect: acme.cloud.s3_object}}}",
    );
    const watchdog = await watchWith("off");
    const calls = ["acme.cloud.aws_s3", "scenario.py"].map((name) => ({
      name,
      module: box.scenario("work_lock", { says: "stdout" }),
    }));
    const run = await box.sideBySide(
      calls.map(({ name, module }) => [{ [name]: module.task.scenario, environment: { TMPDIR: box.mkdir(name) } }]),
    );
    const cases = calls.map(async ({ name, module }) => {
      return { name, pid: await module.pid(), reason: new RegExp(`ansible_${name}_payload_\\w+ may be`) };
    });
    await expectSpared(watchdog, run, await Promise.all(cases));
  });

  it("when Python falls back to /tmp, or its directory or its zip cannot be read", async ({ box, watchWith }) => {
    const hidden = box.mkdir("hidden");
    chmodSync(hidden, 0o333);
    // Root can list anything, and then finds the directory.
    const unlisted = process.getuid() === 0 ? MAY_BE_OWN : /cannot search .*EACCES/;
    const { run, cases } = await startAll(box, [
      ["its zip cannot be read", "work_lock", { reason: MAY_BE_OWN }],
      ["its TMPDIR is missing", "work_lock", { reason: MAY_BE_OWN }, { environment: { TMPDIR: "/nonexistent" } }],
      ["its TMPDIR cannot be listed", "work_lock", { reason: unlisted }, { environment: { TMPDIR: hidden } }],
    ]);
    const zip = box.path(`tmp-0/${payloadsIn(box.path("tmp-0"))[0]}/ansible_scenario_payload.zip`);
    const content = readFileSync(zip);
    writeFileSync(zip, "not a zip");
    await expectLeftAlone(await watchWith("off"), cases);
    writeFileSync(zip, content);
    for (const { pid } of cases) release(pid);
    await run.succeeds();
    chmodSync(hidden, 0o777);
  });
});
