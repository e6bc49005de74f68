import { execFileSync } from "node:child_process";
import { describe, expect } from "vitest";
import { expectLeftAlone, itOnModules as it } from "../support/fixtures.ts";
import { expectCured, start, startAll } from "../support/modules.ts";
import { childrenOf, isRunning, readIfThere, until } from "../support/wait.ts";
import { cli, GRACE_MS } from "../support/watchdog.ts";

const which = (program) => execFileSync("sh", ["-c", `command -v ${program}`], { encoding: "utf8" }).trim();

/** What stands in for both py-spy and ss. */
const BREAKAGES = {
  hang: "exec sleep 3600",
  crash: "ulimit -c 0; kill -SEGV $$",
  "print garbage": "printf '\\377\\033[2J{not json\\nESTAB x y\\n'",
  "print JSON of another shape": `echo '[{"frames": [null, 7, {"name": {}}]}, null]'`,
  "print nothing": "true",
  "print without end": "exec yes",
};

/** A PATH with only the two stand-ins, which note each call. They answer a request for their version as usual. */
function brokenPath(box, name, script) {
  for (const program of ["py-spy", "ss"]) {
    const version = `case $1 in --version | -V) exec ${which(program)} "$1" ;; esac`;
    const lines = [
      "#!/bin/sh",
      `export PATH='${process.env.PATH}' TEST_SANDBOX='${box.dir}'`,
      version,
      `echo ${program} >>'${box.path(name)}/calls'`,
    ];
    box.write(`${name}/${program}`, `${[...lines, script].join("\n")}\n`, 0o755);
  }
  return box.path(name);
}

describe.concurrent("py-spy and ss", () => {
  it("change nothing but the witness when they are missing, hang, crash or print garbage", async ({ box, watch }) => {
    const peer = { peer: await box.peer() };
    const paths = Object.entries(BREAKAGES).map(([name, script]) => brokenPath(box, name, script));
    // In dry run, all can judge the same modules.
    const args = ["--dry-run", "--restless-grace-period", `${2 * GRACE_MS}ms`];
    const watchdogs = new Map();
    for (const PATH of [box.mkdir("missing"), ...paths]) watchdogs.set(PATH, await watch(args, { env: { PATH } }));
    const { cases } = await startAll(box, [
      ["still", "hang_del"],
      ["restless", "hang_listener"],
      ["working", "work_lock", { state: "working", reason: /may be its payload directory|written no result/ }],
      ["uploading", "late_upload", { state: "finished", reason: /cannot be measured/ }, peer],
    ]);
    const [still, restless, ...spared] = cases;
    const check = async ([PATH, watchdog]) => {
      for (const [{ pid }, kind] of [
        [still, "still"],
        [restless, "restless"],
      ]) {
        const record = await watchdog.record("hang", (hang) => hang.pid === pid);
        expect(record, PATH).toMatchObject({ proof: "directory", kind });
      }
      await expectLeftAlone(watchdog, spared);
      for (const program of paths.includes(PATH) ? ["py-spy", "ss"] : []) {
        await until(`a call of ${PATH}/${program}`, () => readIfThere(`${PATH}/calls`)?.includes(`${program}\n`));
      }
      expect(watchdog.events("hang"), PATH).toHaveLength(2);
      expect(watchdog.events("scan_error"), PATH).toEqual([]);
      expect(await watchdog.get("/healthz"), PATH).toBe("ok");
      expect(childrenOf(watchdog.child.pid).length, PATH).toBeLessThanOrEqual(2);
      const helpers = childrenOf(watchdog.child.pid);
      expect(await watchdog.stop("SIGTERM"), PATH).toBe(0);
      await until(`the helpers of ${PATH} to end with it`, () => !helpers.some(isRunning));
    };
    await Promise.all([...watchdogs].map(check));
  });

  it("do not keep the signal from a hung module when py-spy hangs", async ({ box, watch }) => {
    const watchdog = await watch([], { env: { PATH: brokenPath(box, "hang", BREAKAGES.hang) } });
    const { run, module } = await start(box, "hang_thread");
    await expectCured(watchdog, run, { module, record: { proof: "directory" } });
    expect(readIfThere(box.path("hang/calls"))).toContain("py-spy");
  });

  it("still give the stacks of other processes when py-spy hangs on one", async ({ box, watch }) => {
    const first = await start(box, "hang_del", { environment: { TMPDIR: box.mkdir("first") } });
    const script = `case "$*" in *" ${first.pid}") exec sleep 3600 ;; esac; exec ${which("py-spy")} "$@"`;
    const watchdog = await watch([], { env: { PATH: brokenPath(box, "partly", script) } });
    await first.run.succeeds();
    await (await start(box, "hang_del")).run.succeeds();
    expect(watchdog.events("hang")).toMatchObject([{ proof: "directory" }, { proof: "stack" }]);
    expect(await watchdog.value("can_read_stacks")).toBe(1);
  });

  it("leave the directory to decide with --stacks off, which never starts py-spy", async ({ box, watch }) => {
    const watchdog = await watch(["--stacks", "off"], { env: { PATH: brokenPath(box, "spy", "exit 1") } });
    const { run, module } = await start(box, "hang_thread");
    await expectCured(watchdog, run, { module, record: { proof: "directory" } });
    expect(readIfThere(box.path("spy/calls")) ?? "").not.toContain("py-spy");
    expect(watchdog.events("hang")[0].stack).toBeUndefined();
  });
});

describe.concurrent("can_read_stacks and doctor", () => {
  const doctor = (box, args = [], env = {}) => cli(["doctor", "--root-pid", String(box.operator.pid), ...args], env);
  const lineOnStacks = ({ stdout }) => stdout.split("\n").find((line) => /stack/i.test(line));

  it("say that stacks can be read", async ({ box, watchWith }) => {
    expect(await (await watchWith("on")).value("can_read_stacks")).toBe(1);
    const answer = await doctor(box);
    expect(answer.status).toBe(0);
    expect(lineOnStacks(answer)).toMatch(/^ok /);
  });

  it("say that they cannot once py-spy has begun to fail on every process", async ({ box, watch }) => {
    const script = `[ -e '${box.path("broken")}' ] && exit 1; exec ${which("py-spy")} "$@"`;
    const watchdog = await watch([], { env: { PATH: brokenPath(box, "later", script) } });
    const hangs = (loop) => box.playbook([box.scenario("hang_del", { loop }).task]);
    await (await hangs([1])).succeeds();
    expect(await watchdog.value("can_read_stacks")).toBe(1);
    box.write("broken", "");
    await (await hangs([1, 2, 3])).succeeds();
    expect(await watchdog.value("can_read_stacks")).toBe(0);
  });

  it.for([
    ["py-spy is missing", [], (box) => ({ PATH: box.mkdir("empty") }), /py-spy/],
    ["they are switched off", ["--stacks", "off"], () => ({}), /--stacks/],
  ])("say that they cannot when %s, as a note and no failure", async ([, args, env, cause], { box, watch }) => {
    const watchdog = await watch(args, { env: env(box) });
    await watchdog.scansFor(GRACE_MS);
    expect([await watchdog.value("can_read_stacks"), await watchdog.value("can_inspect")]).toEqual([0, 1]);
    const answer = await doctor(box, args, env(box));
    expect(answer).toMatchObject({ status: 0, stdout: expect.stringMatching(cause) });
    expect(lineOnStacks(answer)).toMatch(/^note /i);
  });
});
