import { chmodSync, cpSync, symlinkSync, writeFileSync } from "node:fs";
import { describe, expect } from "vitest";
import { expectLeftAlone, itOnModules as it, release } from "../support/fixtures.ts";
import { expectSpared, MAY_BE_OWN, payloadsIn, start, startAll } from "../support/modules.ts";

// Each of these makes a working module's directory easy to miss, and without a stack a miss would end a
// module that has printed other text.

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
      environments.map(([name, environment]) => [name, "work_chdir", {}, { environment, says: "stdout" }]),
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
