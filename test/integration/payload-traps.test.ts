import { chmodSync, cpSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { describe, expect } from "vitest";
import { expectLeftAlone, itOnModules as it, release } from "../support/fixtures.ts";
import { expectSpared, MAY_BE_OWN, payloadsIn, start, startAll } from "../support/modules.ts";

// Each of these makes a working module's directory easy to miss, and without a stack a miss would end the module.

describe.concurrent("without stacks, a working module is spared [versions]", () => {
  it("when it was called by a name that redirects to another, or by its file's name", async ({ box, watchWith }) => {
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
    const calls = ["acme.cloud.aws_s3", "scenario.py"].map((name) => ({ name, module: box.scenario("work_lock") }));
    const run = await box.sideBySide(
      calls.map(({ name, module }) => [{ [name]: module.task.scenario, environment: { TMPDIR: box.mkdir(name) } }]),
    );
    const cases = calls.map(async ({ name, module }) => {
      return { name, pid: await module.pid(), reason: new RegExp(`ansible_${name}_payload_\\w+ may be`) };
    });
    await expectSpared(watchdog, run, await Promise.all(cases));
  });

  it("wherever Python put its directory", async ({ box, watchWith }) => {
    const watchdog = await watchWith("off");
    const places = ["temp", "tmp-last", "relative", "dots", "linked"].map((name) => box.mkdir(name));
    symlinkSync(places[4], box.path("absolute"));
    symlinkSync("../absolute", box.path("home/link"));
    const environments = [
      ["TEMP", { TMPDIR: "", TEMP: places[0] }],
      ["TMP, after two unusable ones", { TMPDIR: "/nonexistent", TEMP: "/dev/null", TMP: places[1] }],
      ["a relative TMPDIR", { TMPDIR: "./relative" }],
      ["a TMPDIR with .. after a missing directory", { TMPDIR: `${places[3]}/missing/..` }],
      ["a TMPDIR behind a chain of links", { TMPDIR: box.path("home/link") }],
    ];
    // These also leave their working directory, against which a relative name was resolved.
    const { run, cases } = await startAll(
      box,
      environments.map(([name, environment]) => [name, "work_chdir", {}, { environment }]),
    );
    const named = cases.map((one, index) => {
      expect(payloadsIn(places[index]), one.name).toHaveLength(1);
      return { ...one, reason: new RegExp(`${payloadsIn(places[index])[0]} may be`) };
    });
    await expectSpared(watchdog, run, named);
  });
});

describe.concurrent("without stacks, a working module is spared", () => {
  it("when Python falls back to /tmp", async ({ box, watchWith }) => {
    const { run, pid } = await start(box, "work_lock", { environment: { TMPDIR: "/nonexistent" } });
    await expectSpared(await watchWith("off"), run, { pid, reason: MAY_BE_OWN });
  });

  it("when its temporary directory cannot be listed", async ({ box, watchWith }) => {
    const hidden = box.mkdir("hidden");
    chmodSync(hidden, 0o333);
    const { run, pid } = await start(box, "work_lock", { environment: { TMPDIR: hidden } });
    // Root can list anything, and then finds the directory.
    const reason = process.getuid() === 0 ? MAY_BE_OWN : /cannot search .*EACCES/;
    await expectSpared(await watchWith("off"), run, { pid, reason });
    chmodSync(hidden, 0o777);
  });

  it("when its zip cannot be read", async ({ box, watchWith }) => {
    const { run, pid } = await start(box);
    const [name] = payloadsIn(box.tmp);
    const zip = `${box.tmp}/${name}/ansible_scenario_payload.zip`;
    cpSync(zip, `${zip}.good`);
    writeFileSync(zip, "not a zip");
    await expectLeftAlone(await watchWith("off"), { pid, reason: MAY_BE_OWN });
    cpSync(`${zip}.good`, zip);
    release(pid);
    await run.succeeds();
  });
});

describe.concurrent("when someone else deletes a payload directory", () => {
  const DELETED = /someone else deleted ansible_scenario_payload_/;
  const deleteAll = (dir) => {
    for (const name of payloadsIn(dir)) rmSync(`${dir}/${name}`, { recursive: true });
  };
  const settle = (watchdog, ...modules) =>
    expectLeftAlone(
      watchdog,
      modules.map(({ pid }) => ({ pid, reason: MAY_BE_OWN })),
    );

  it("a module is spared without stacks, asleep or waking", async ({ box, watchWith }) => {
    const watchdog = await watchWith("off", ["--restless-grace-period", "1s"]);
    const { run, cases } = await startAll(box, [
      ["it sleeps on a lock", "work_lock", { reason: DELETED }],
      ["it keeps waking to look at its lock", "work_poll", { reason: DELETED }],
    ]);
    await settle(watchdog, ...cases);
    for (const index of cases.keys()) deleteAll(box.path(`tmp-${index}`));
    await expectSpared(watchdog, run, cases);
  });

  it("a module is spared by its stack, though the directory went before the watchdog came", async ({
    box,
    watchWith,
  }) => {
    const { run, pid } = await start(box);
    deleteAll(box.tmp);
    await expectSpared(await watchWith("on"), run, { pid, reason: /its stack shows/ });
  });

  it("an older, busy twin does not account for both directories, even after it ends", async ({ box, watchWith }) => {
    const busy = await start(box, "work_busy");
    const { run, pid } = await start(box);
    const watchdog = await watchWith("off");
    await settle(watchdog, { pid });
    deleteAll(box.tmp);
    await expectLeftAlone(watchdog, { pid, state: "working" });
    release(busy.pid);
    await busy.run.succeeds();
    await expectSpared(watchdog, run, { pid, reason: DELETED });
  });

  it("a busy module with another TMPDIR does not account for it", async ({ box, watchWith }) => {
    await start(box, "work_busy", { environment: { TMPDIR: box.mkdir("elsewhere") } });
    const { run, pid } = await start(box);
    const watchdog = await watchWith("off");
    await settle(watchdog, { pid });
    deleteAll(box.tmp);
    await expectSpared(watchdog, run, { pid, reason: DELETED });
  });

  it("the module is cured once it has run again and hangs", async ({ box, watchWith }) => {
    const watchdog = await watchWith("off");
    const { run, pid } = await start(box, "hang_after_work");
    await settle(watchdog, { pid });
    deleteAll(box.tmp);
    await expectSpared(watchdog, run, { pid, reason: DELETED });
    await watchdog.reaches("kills_total", {}, 1);
  });
});
