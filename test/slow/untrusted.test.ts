import { execFileSync } from "node:child_process";
import { readdirSync, rmSync, symlinkSync } from "node:fs";
import { resolve } from "node:path";
import { describe, expect } from "vitest";
import { writeMany } from "../support/files.ts";
import { it, release } from "../support/fixtures.ts";
import { named } from "../support/operator.ts";
import { command, everyView, inLookup, waitingLine } from "../support/stalls.ts";
import { until } from "../support/wait.ts";

const CANARY = "c4n4ry-s3cr3t";

describe.concurrent("what other processes hold", () => {
  it("lets no argument or local of a waiting function reach any output [versions]", async ({ box, watch }) => {
    const watchdog = await watch(["--log-level", "trace", "--stall-after", "1s"]);
    const options = { args: [`--cmdline=-e password=${CANARY}`] };
    await box.reconcile([{ culprit: { mode: "mid_work", password: CANARY } }], { ...options, ...named("module") });
    await inLookup(box, ["deadlock", CANARY], options);
    await watchdog.record("stall", ({ where }) => where?.startsWith("take_lease ("));
    await watchdog.record("stall", ({ where }) => where?.startsWith("deadlock ("));
    const seen = await everyView(box, watchdog);
    const whole = await command(box, "ps", "AWX/prod/module", "--stall-after", "1s");
    const aborted = await command(box, "abort", "AWX/prod/demo", "--stall-after", "1s");
    expect([whole.stdout, aborted.status]).toEqual([expect.stringContaining("mid_work ("), 0]);
    expect(seen + JSON.stringify([whole, aborted])).not.toContain(CANARY);
  });

  it("keeps control characters in the names of functions, files and threads as text", async ({ box, watch }) => {
    const watchdog = await watch(["--stall-after", "1s", "--dry-run"]);
    await box.reconcile([{ culprit: { mode: "odd_names" } }]);
    const where = String.raw`f\x1b[2J\x0a\x9b (/a\x1b]0;\x07\u{202e}.py:${waitingLine("library/culprit.py", "watch_pods")})`;
    const hang = await watchdog.record("hang");
    expect(hang.where).toBe(where);
    await watchdog.record("stall", (record) => record.where === where);
    const whole = await command(box, "ps", "AWX/prod/demo", "--stall-after", "1s");
    expect(whole.stdout).toContain(where);
    const seen = whole.stdout + (await everyView(box, watchdog));
    expect(seen.replaceAll("\n", "")).not.toMatch(/[\p{Cc}\p{Cf}]/u);
    // JSON would hide them from that check, and hand them to whatever reads the log.
    expect(seen).not.toMatch(/(?<!\\)\\(u00[01]|[nr])/);
    // py-spy finds no thread names on Python 3.14.
    const names = hang.stack.flatMap(({ name }) => name ?? []);
    expect([[], ["MainThread", String.raw`t\x1b[31m\x0d`]]).toContainEqual(names);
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

  const ARTIFACTS = {
    "a missing artifacts directory": (events) => rmSync(resolve(events, "../.."), { recursive: true }),
    "a FIFO as the events directory": (events) => {
      rmSync(events, { recursive: true });
      mkfifo(events);
      // From the run's stdout.
      return "Run hang_after_work";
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
    await watchdog.reaches("scan_errors_total", {}, 0);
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
    const watchdog = await watch(["--stacks", "off"]);
    await (await box.playbook(box.scenario("hang_del", { environment }).tasks)).succeeds();
    await watchdog.reaches("kills_total", {}, 1);
  });

  it("does not block on a FIFO where a payload's zip or a run's status should be", async ({ box, watch }) => {
    const module = box.scenario("hang_del");
    const run = await box.reconcile(module.tasks);
    await module.pid();
    mkfifo(`${box.mkdir("tmp/ansible_other_payload_x")}/ansible_other_payload.zip`);
    mkfifo(`${run.artifacts}/status`);
    const watchdog = await watch(["--stacks", "off"]);
    await watchdog.verdict(/ansible_other_payload_x may be/);
    process.kill(run.pid, "SIGKILL");
    await watchdog.reaches("reconciles_total", { kind: "AWX", outcome: "unknown" }, 1);
  });
});
