import { execFileSync } from "node:child_process";
import { closeSync, mkdirSync, openSync, readdirSync, rmSync, symlinkSync, writeFileSync, writeSync } from "node:fs";
import { describe, expect } from "vitest";
import { writeMany } from "../support/files.ts";
import { it, release } from "../support/fixtures.ts";
import { until } from "../support/wait.ts";
import { cli } from "../support/watchdog.ts";

const CANARY = "c4n4ry-s3cr3t";

async function everyView(box, watchdog) {
  const ps = (...args) => cli(["ps", "--stall-after", "1s", "--root-pid", String(box.operator.pid), ...args]);
  const commands = [await ps(), await ps("--json"), await cli(["doctor", "--root-pid", String(box.operator.pid)])];
  const pages = [await watchdog.get("/metrics"), await watchdog.get("/status"), watchdog.output];
  return [...commands.map(({ stdout, stderr }) => stdout + stderr), ...pages].join("\n");
}

describe.concurrent("what other processes hold", () => {
  it("lets no secret reach a log, a metric, /status or ps", async ({ box, watch }) => {
    const args = ["--log-level", "trace", "--stall-after", "1s"];
    const watchdog = await watch(args, { env: { ANSIBLE_WATCHDOG_TOKEN: CANARY } });
    const keywords = { token: "{{ password }}", environment: { TMPDIR: box.mkdir(CANARY), PASSWORD: CANARY } };
    box.write("tmp/ansible-operator/runner/v1/Secret/prod/demo/env/extravars", JSON.stringify({ password: CANARY }));
    const run = await box.reconcile(
      [
        box.scenario("hang_del", keywords).task,
        { command: { argv: ["python3", "-c", "import time; time.sleep(3600)", CANARY] }, ignore_errors: true },
        { debug: { msg: { task: CANARY, task_path: CANARY, event: "playbook_on_task_start" } } },
        box.scenario("hang_failed", keywords).task,
      ],
      {
        resource: "v1/Secret/prod/demo",
        env: { PASSWORD: CANARY, ANSIBLE_DISPLAY_ARGS_TO_STDOUT: "true" },
        args: ["-vvv", `--cmdline=-e other=${CANARY}`],
      },
    );
    const { program } = await watchdog.record("stall", (record) => record.reason === "module_child");
    let seen = await everyView(box, watchdog);
    process.kill(program.pid, "SIGKILL");
    await watchdog.record("run_failed");
    seen += await everyView(box, watchdog);

    expect(run.output()).toContain(`failed on purpose ${CANARY}`);
    expect(watchdog.events("hang")).toHaveLength(2);
    expect(seen).toContain("Run hang_failed");
    expect(seen).not.toContain(CANARY);
  });

  it("keeps control characters in names from the terminal", async ({ box, watch }) => {
    const watchdog = await watch(["--stall-after", "1s"]);
    const rename = "open('/proc/self/comm', 'wb').write(b'a) \\x1b[2J\\n\\xff(b'); import time; time.sleep(3600)";
    const name = "Wipe\u001b[2J\u0007\nthe\u009b screen\u202e é";
    await box.reconcile([{ name, command: { argv: ["python3", "-c", rename] } }]);
    await watchdog.until("the new name", async () =>
      (await watchdog.status()).runs[0]?.wait.program?.name.includes("(b"),
    );
    const seen = await everyView(box, watchdog);
    expect(seen).toContain(String.raw`Wipe\x1b[2J\x07\x0athe\x9b screen\u{202e} é`);
    expect(seen).toContain(String.raw`a) \x1b[2J\x0a`);
    expect(seen.replaceAll("\n", "")).not.toMatch(/[\p{Cc}\p{Cf}]/u);
  });
});

describe.concurrent("odd files", () => {
  const mkfifo = (path) => execFileSync("mkfifo", [path]);
  const startEvent = (task) => JSON.stringify({ event: "playbook_on_task_start", event_data: { task } });

  const ARTIFACTS = {
    "an event of 400 MB": (events) => {
      const fd = openSync(`${events}/900-huge.json`, "w");
      writeSync(fd, '{"uuid": "huge", "stdout": "');
      writeSync(fd, '", "event": "runner_on_ok"}', 400e6);
      closeSync(fd);
      return "Run hang_after_work";
    },
    "half-written events": (events) => {
      writeFileSync(`${events}/900-half.json`, startEvent("Half of it").slice(0, -6));
      writeFileSync(`${events}/901-empty.json`, "");
      writeFileSync(`${events}/902-next.json.tmp`, startEvent("Not there yet"));
      writeFileSync(`${events}/903-next-partial.json`, startEvent("Not there yet"));
      return "Run hang_after_work";
    },
    "50,000 events": async (events) => {
      writeFileSync(`${events}/900-start.json`, startEvent("Buried"));
      await writeMany(50_000, (index) => `${events}/${1000 + index}-verbose.json`, '{"event": "verbose"}');
      return "Buried";
    },
    "a FIFO, a directory and a symlink loop as events": (events) => {
      mkfifo(`${events}/900-fifo.json`);
      mkdirSync(`${events}/901-directory.json`);
      symlinkSync("902-loop.json", `${events}/902-loop.json`);
      return "Run hang_after_work";
    },
    "a missing artifacts directory": (events) => rmSync(`${events}/../..`, { recursive: true }),
    "a FIFO as the events directory": (events) => {
      rmSync(events, { recursive: true });
      mkfifo(events);
    },
  };

  it.for(Object.keys(ARTIFACTS))("names the stall and cures, with %s", async (name, { box, watch }) => {
    const module = box.scenario("hang_after_work");
    const run = await box.reconcile(module.tasks);
    const pid = await module.pid();
    const events = `${run.artifacts}/job_events`;
    await until("the task's event", () =>
      readdirSync(events).some((file) => /^([3-9]|\d\d)-.*(?<!partial)\.json$/.test(file)),
    );
    const task = await ARTIFACTS[name](events);
    const watchdog = await watch(["--stall-after", "1s"]);
    const stall = await watchdog.record("stall");
    expect([stall.resource.name, stall.reason, stall.task?.name]).toEqual(["demo", "module_lock", task]);
    release(pid);
    await watchdog.reaches("kills_total", {}, 1);
    expect(await watchdog.value("scan_errors_total")).toBe(0);
  });

  const TEMP_DIRS = {
    "100,000 entries in TMPDIR": (box) => writeMany(100_000, (index) => `${box.tmp}/ansible_${index}_payload_file`),
    "a symlink loop as TMPDIR": (box) => {
      symlinkSync("loop", box.path("loop"));
      return { TMPDIR: box.path("loop"), TEMP: box.tmp };
    },
    "a FIFO as TMPDIR": (box) => {
      mkfifo(box.path("fifo"));
      return { TMPDIR: box.path("fifo"), TEMP: box.tmp };
    },
  };

  it.for(Object.keys(TEMP_DIRS))("cures with %s", async (name, { box, watch }) => {
    const environment = (await TEMP_DIRS[name](box)) ?? {};
    const watchdog = await watch();
    await (await box.playbook(box.scenario("hang_del", { environment }).tasks)).succeeds();
    await watchdog.reaches("kills_total", {}, 1);
  });

  it("does not block on a FIFO where a payload's zip or a run's status should be", async ({ box, watch }) => {
    const module = box.scenario("hang_del");
    const run = await box.reconcile(module.tasks);
    await module.pid();
    mkfifo(`${box.mkdir("tmp/ansible_other_payload_x")}/ansible_other_payload.zip`);
    mkfifo(`${run.artifacts}/status`);
    const watchdog = await watch();
    await watchdog.verdict(/ansible_other_payload_x may be/);
    process.kill(run.pid, "SIGKILL");
    await watchdog.reaches("reconciles_total", { kind: "AWX", outcome: "unknown" }, 1);
  });
});
