import { execFileSync } from "node:child_process";
import { describe, expect } from "vitest";
import { LOST_WITHOUT } from "../../src/report/messages/abilities.ts";
import { WITH_FAULTS, watchWithFaults } from "../support/faults.ts";
import { expectLeftAlone, it } from "../support/fixtures.ts";
import { expectCured, start, startAll } from "../support/modules.ts";
import { ask, STALLS, stalledAs } from "../support/stalls.ts";
import { childrenOf, isRunning, readIfThere, until } from "../support/wait.ts";
import { cli, execute, GRACE_MS } from "../support/watchdog.ts";

// Each missing ability must show in doctor and in its gauge, and cost just what LOST_WITHOUT says.

const RESTLESS_MS = 4 * GRACE_MS;

const RESTLESS = ["--restless-grace-period", `${RESTLESS_MS}ms`];

const doctorArgs = (box) => ["doctor", "--root-pid", String(box.operator.pid)];

const doctorWithFaults = (box) => execute([...WITH_FAULTS, ...doctorArgs(box)], { FAULTS: box.path("faults.json") });

const pathWith = (box, program, script) => {
  box.write(`bin/${program}`, `#!/bin/sh\n${script}\n`, 0o755);
  return { PATH: `${box.path("bin")}:${process.env.PATH}` };
};

const notesOf = ({ stdout }) => stdout.split("\n").filter((line) => line.startsWith("note "));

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

describe.concurrent("the trials of doctor and the sidecar", () => {
  it("find an ss that exits 0 with no counters", async ({ box, watch }) => {
    const env = pathWith(box, "ss", "exit 0");
    const watchdog = await watch([], { env });
    await watchdog.reaches("can_measure_traffic", {}, 0);
    // The second doctor has an ss that works, and reports the sidecar's.
    for (const doctor of [await cli(doctorArgs(box), env), await ask(box, watchdog, "doctor")])
      expect(notesOf(doctor)).toEqual([expect.stringContaining(LOST_WITHOUT.can_measure_traffic)]);
  });

  it.for([
    ["no wait", "."],
    ["every wait but that on a lock", "futex"],
  ])("find a kernel that names %s, which cures late and names no deadlock", async ([, wchan], { box, watch }) => {
    const { watchdog } = await watchWithFaults(box, watch, { wchan }, [...RESTLESS, "--stall-after", "1s"]);
    await watchdog.reaches("can_see_lock_waits", {}, 0);
    await watchdog.reaches("can_inspect", {}, 1);
    expect(notesOf(await doctorWithFaults(box))).toEqual([expect.stringContaining(LOST_WITHOUT.can_see_lock_waits)]);
    await STALLS.worker_lock(box);
    const { run, module } = await start(box, "hang_del");
    await expectCured(watchdog, run, { module, record: { kind: "restless" } }, RESTLESS_MS);
    await stalledAs(watchdog, "other", ({ task }) => task.name === "Deadlock");
  });

  it("find watches that report nothing, which leaves the cure to the stack", async ({ box, watch }) => {
    const sidecars = [];
    for (const stacks of ["off", "on"]) {
      const { watchdog } = await watchWithFaults(box, watch, { watch: "silent" }, ["--dry-run", "--stacks", stacks]);
      await watchdog.reaches("can_see_results", {}, 0);
      sidecars.push(watchdog);
    }
    expect(notesOf(await doctorWithFaults(box))).toEqual([expect.stringContaining(LOST_WITHOUT.can_see_results)]);
    const { pid } = await start(box, "hang_thread");
    expect(await sidecars[1].record("hang")).toMatchObject({ pid, proof: "stack" });
    await expectLeftAlone(sidecars[0], pid);
  });

  it.for(["EPERM", "ignored"])("find a SIGKILL that is %s, though signal 0 passes", async (kill, { box, watch }) => {
    const { watchdog } = await watchWithFaults(box, watch, { kill });
    expect(await watchdog.record("blind")).toMatchObject({ problem: "no_signal" });
    await watchdog.reaches("can_inspect", {}, 0);
    const stdout = expect.stringContaining("FAIL  their processes can be signalled");
    expect(await doctorWithFaults(box)).toMatchObject({ status: 1, stdout });
  });

  it.for([
    ["is refused", "Permission denied (os error 13)", /seccomp/],
    // As py-spy 0.4.2 says it of Python 3.15.
    ["does not know the Python", "Unsupported version of Python: 3.15.1", /^(?!.*seccomp).*version of Python/],
  ])("find a py-spy that %s before any hang", async (row, { box, watch }) => {
    const [, error, advice] = row;
    const env = pathWith(box, "py-spy", `echo 'Error: ${error}' >&2; exit 1`);
    const watchdog = await watch([], { env });
    await watchdog.reaches("can_read_stacks", {}, 0);
    const notes = notesOf(await cli(doctorArgs(box), env));
    expect(notes).toEqual([expect.stringContaining(LOST_WITHOUT.can_read_stacks)]);
    expect(notes[0]).toMatch(advice);
  });

  it("try the stack of the first run where the watchdog has no Python, and claim nothing before", async ({
    box,
    watch,
  }) => {
    pathWith(box, "py-spy", "exit 1");
    const env = { PATH: box.path("bin") };
    const watchdog = await watch([], { env });
    expect(notesOf(await cli(doctorArgs(box), env))[0]).toMatch(/stacks were not tried/);
    await box.reconcile([{ pause: { seconds: 3600 } }]);
    await watchdog.reaches("can_read_stacks", {}, 0);
    expect(notesOf(await cli(doctorArgs(box), env))[0]).toMatch(/stacks cannot be read/);
    await box.endAll();
    const beside = await cli([...doctorArgs(box), "--listen", new URL(watchdog.url).host], env);
    expect(notesOf(beside)[0]).toMatch(/stacks cannot be read/);
  });
});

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

  it("leave the directory to decide with --stacks off, which never starts py-spy", async ({ box, watch }) => {
    const watchdog = await watch(["--stacks", "off"], { env: { PATH: brokenPath(box, "spy", "exit 1") } });
    const { run, module } = await start(box, "hang_thread");
    await expectCured(watchdog, run, { module, record: { proof: "directory" } });
    expect(readIfThere(box.path("spy/calls")) ?? "").not.toContain("py-spy");
    expect(watchdog.events("hang")[0].stack).toBeUndefined();
  });
});

describe.concurrent("can_read_stacks and doctor", () => {
  it("say that stacks cannot be read once py-spy has begun to fail on every process", async ({ box, watch }) => {
    const script = `[ -e '${box.path("broken")}' ] && exit 1; exec ${which("py-spy")} "$@"`;
    const watchdog = await watch([], { env: { PATH: brokenPath(box, "later", script) } });
    const hangs = (loop) => box.playbook([box.scenario("hang_del", { loop }).task]);
    await (await hangs([1])).succeeds();
    await watchdog.reaches("can_read_stacks", {}, 1);
    box.write("broken", "");
    await (await hangs([1, 2, 3])).succeeds();
    await watchdog.reaches("can_read_stacks", {}, 0);
  });

  it.for([
    ["py-spy is missing", [], (box) => ({ PATH: box.mkdir("empty") }), /py-spy/],
    ["they are switched off", ["--stacks", "off"], () => ({}), /--stacks/],
  ])(
    "say that stacks cannot be read when %s, as a note and no failure",
    async ([, args, env, cause], { box, watch }) => {
      const watchdog = await watch(args, { env: env(box) });
      await watchdog.reaches("can_inspect", {}, 1);
      await watchdog.reaches("can_read_stacks", {}, 0);
      const answer = await cli([...doctorArgs(box), ...args], env(box));
      expect(answer).toMatchObject({ status: 0, stdout: expect.stringMatching(cause) });
      expect(answer.stdout).toMatch(/^note .*stack/im);
    },
  );
});
