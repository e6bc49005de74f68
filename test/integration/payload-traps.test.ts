import { chmodSync, cpSync, existsSync, readdirSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { describe, expect } from "vitest";
import { expectLeftAlone, it, release, severalGracePeriods } from "../support/fixtures.ts";
import { until } from "../support/wait.ts";

// Each of these makes a working module's directory easy to miss, and a miss would end the module.

const MAY_BE_OWN = /may be its payload directory/;
const payloadsIn = (dir) => readdirSync(dir).filter((name) => name.includes("_payload_"));

async function startWorking(box, mode = "work_lock", keywords = {}, options = {}) {
  const module = box.scenario(mode, keywords);
  const run = await box.playbook(module.tasks, options);
  return { run, pid: await module.pid() };
}

async function expectSpared(watchdog, { run, pid }, reason = MAY_BE_OWN) {
  await watchdog.verdict(reason);
  await expectLeftAlone(watchdog, pid);
  release(pid);
  await run.succeeds();
}

describe.concurrent("a working module is spared", () => {
  it("when it was called by a name that redirects to another", async ({ box, watch }) => {
    const collection = "collections/ansible_collections/acme/cloud";
    cpSync(box.path("library/scenario.py"), `${box.mkdir(`${collection}/plugins/modules`)}/s3_object.py`);
    box.write(
      `${collection}/meta/runtime.yml`,
      "plugin_routing: {modules: {aws_s3: {redirect: acme.cloud.s3_object}}}",
    );
    const watchdog = await watch();
    const module = box.scenario("work_lock");
    const run = await box.playbook([{ "acme.cloud.aws_s3": module.task.scenario }]);
    const pid = await module.pid();
    expect(await watchdog.verdict(/ansible_acme\.cloud\.aws_s3_payload_/)).toMatchObject({ module: "s3_object" });
    await expectSpared(watchdog, { run, pid });
  });

  it.for([
    ["TEMP", (box) => ({ TMPDIR: "", TEMP: box.mkdir("elsewhere") })],
    [
      "TMP, after two unusable ones",
      (box) => ({ TMPDIR: "/nonexistent", TEMP: "/dev/null", TMP: box.mkdir("elsewhere") }),
    ],
    ["a relative TMPDIR", (box) => box.mkdir("elsewhere") && { TMPDIR: "./elsewhere" }],
    ["a TMPDIR with .. after a missing directory", (box) => ({ TMPDIR: `${box.mkdir("elsewhere")}/missing/..` })],
    [
      "a TMPDIR behind a chain of links",
      (box) => {
        symlinkSync(box.mkdir("elsewhere"), box.path("absolute"));
        symlinkSync("../absolute", box.path("home/relative"));
        return { TMPDIR: box.path("home/relative") };
      },
    ],
  ])("when its directory is in %s", async ([, environment], { box, watch }) => {
    const watchdog = await watch();
    // This one also leaves its working directory, against which a relative name was resolved.
    const working = await startWorking(box, "work_chdir", { environment: environment(box) });
    expect(payloadsIn(box.path("elsewhere"))).toHaveLength(1);
    await expectSpared(watchdog, working);
  });

  it("when Python falls back to /tmp", async ({ box, watch }) => {
    const working = await startWorking(box, "work_lock", { environment: { TMPDIR: "/nonexistent" } });
    await expectSpared(await watch(), working);
  });

  it("when its temporary directory cannot be listed", async ({ box, watch }) => {
    const hidden = box.mkdir("hidden");
    chmodSync(hidden, 0o333);
    const working = await startWorking(box, "work_lock", { environment: { TMPDIR: hidden } });
    // Root can list anything, and then finds the directory.
    await expectSpared(await watch(), working, process.getuid() === 0 ? MAY_BE_OWN : /cannot search .*EACCES/);
    chmodSync(hidden, 0o777);
  });

  it("when its zip cannot be read", async ({ box, watch }) => {
    const working = await startWorking(box);
    const [name] = payloadsIn(box.tmp);
    const zip = `${box.tmp}/${name}/ansible_scenario_payload.zip`;
    cpSync(zip, `${zip}.good`);
    writeFileSync(zip, "not a zip");
    const watchdog = await watch();
    await watchdog.verdict(MAY_BE_OWN);
    await expectLeftAlone(watchdog, working.pid);
    cpSync(`${zip}.good`, zip);
    release(working.pid);
    await working.run.succeeds();
  });

  it("when it blocks before it has made its directory", async ({ box, watch }) => {
    const site = "import os, threading\nopen(os.environ['READY'], 'w').close()\nthreading.Event().wait(4)\n";
    box.write("site/sitecustomize.py", site);
    const watchdog = await watch();
    const environment = { PYTHONPATH: box.path("site"), READY: box.path("ready") };
    const run = await box.playbook(box.scenario("ok", { environment }).tasks);
    await until("Python to block", () => existsSync(environment.READY));
    await watchdog.verdict(/it is starting/);
    await run.succeeds();
    expect(watchdog.events("hang")).toEqual([]);
  });
});

describe.concurrent("when someone else deletes a payload directory", () => {
  const deleteAll = (box) => {
    for (const name of payloadsIn(box.tmp)) rmSync(`${box.tmp}/${name}`, { recursive: true });
  };
  const settle = async (watchdog) => {
    await watchdog.verdict(MAY_BE_OWN);
    await severalGracePeriods();
  };

  it.for([
    ["sleeps on a lock", "work_lock"],
    ["keeps waking to look at its lock", "work_poll"],
  ])("a module that %s is spared", async ([, mode], { box, watch }) => {
    const watchdog = await watch();
    const working = await startWorking(box, mode);
    await settle(watchdog);
    deleteAll(box);
    await expectSpared(watchdog, working, /someone else deleted ansible_scenario_payload_/);
  });

  it("an older, busy twin does not account for both directories, even after it ends", async ({ box, watch }) => {
    const busy = await startWorking(box, "work_busy");
    const working = await startWorking(box);
    const watchdog = await watch();
    await settle(watchdog);
    deleteAll(box);
    await expectLeftAlone(watchdog, working.pid);
    release(busy.pid);
    await busy.run.succeeds();
    await expectSpared(watchdog, working, /someone else deleted/);
  });

  it("a busy module with another TMPDIR does not account for it", async ({ box, watch }) => {
    await startWorking(box, "work_busy", { environment: { TMPDIR: box.mkdir("elsewhere") } });
    const working = await startWorking(box);
    const watchdog = await watch();
    await settle(watchdog);
    deleteAll(box);
    await expectSpared(watchdog, working, /someone else deleted/);
  });

  it("the module is cured once it has run again and hangs", async ({ box, watch }) => {
    const watchdog = await watch();
    const working = await startWorking(box, "hang_after_work");
    await settle(watchdog);
    deleteAll(box);
    await expectSpared(watchdog, working, /someone else deleted/);
    await watchdog.reaches("kills_total", {}, 1);
  });
});

describe.concurrent("beside a hung module", () => {
  it.for([
    ["plain", {}],
    ["pipelined", { vars: { ansible_pipelining: true } }],
  ])("a working %s twin is spared, and the hung one is cured once it ends", async ([, keywords], { box, watch }) => {
    const hung = await startWorking(box, "hang_del", keywords);
    const twin = await startWorking(box, "work_lock", keywords);
    const watchdog = await watch();
    const [directory] = payloadsIn(box.tmp);
    await watchdog.until("both to name the directory", async () => {
      const modules = (await watchdog.status()).runs.flatMap((run) => run.modules);
      return modules.filter((module) => module.reason.includes(directory)).length === 2;
    });
    await expectLeftAlone(watchdog, hung.pid);
    await expectSpared(watchdog, twin);
    await hung.run.succeeds();
    expect(watchdog.events("hang")).toMatchObject([{ pid: hung.pid }]);
  });

  it("a twin outside --root-pid also releases the hung one when it ends", async ({ box, watch }) => {
    const hung = await startWorking(box, "hang_del");
    const twin = await startWorking(box);
    const watchdog = await watch(["--root-pid", String(hung.run.pid)]);
    await expectSpared(watchdog, twin);
    await hung.run.succeeds();
  });

  it("the directory of an async wrapper does not hold up a pipelined one", async ({ box, watch }) => {
    const hung = await startWorking(box, "hang_del", { vars: { ansible_pipelining: true } });
    box.mkdir("tmp/ansible_ansible.legacy.async_wrapper_payload_x1");
    const watchdog = await watch();
    await hung.run.succeeds();
    await watchdog.reaches("kills_total", {}, 1);
  });

  it("a working module of another name does not delay the cure", async ({ box, watch }) => {
    const hung = await startWorking(box, "hang_del");
    const other = await box.playbook([{ command: "sleep 3600" }]);
    await until("the other module's directory", () => payloadsIn(box.tmp).length === 1);
    await watch();
    await hung.run.succeeds();
    expect(other.exit).toBeUndefined();
  });
});
