import { execFileSync } from "node:child_process";
import { randomUUID } from "node:crypto";
import * as fs from "node:fs";
import { tmpdir } from "node:os";
import { describe, expect, it, onTestFinished } from "vitest";
import { readEnding } from "../../../src/ansible/artifacts/ending.ts";
import { readRunMetadata } from "../../../src/ansible/artifacts/extravars.ts";
import { hasFailedSince, readTaskState } from "../../../src/ansible/artifacts/task-state.ts";
import { readAlwaysChangedTasks } from "../../../src/ansible/artifacts/task-totals.ts";
import { matchesSelector, resourceSelector } from "../../../src/ansible/resource.ts";
import { readHistory } from "../../../src/cli/commands/history.ts";
import { linuxHost as host } from "../../../src/linux/node/host.ts";
import { createTimeSlicer } from "../../../src/linux/time.ts";
import { writeMany } from "../../support/files.ts";

const CANARY = "c4n4ry-s3cr3t";
const T0 = Date.UTC(2026, 0, 1);
const AWX = { group: "awx.ansible.com", version: "v1beta1", kind: "AWX", namespace: "prod", name: "demo" };

function tempDir() {
  const dir = fs.mkdtempSync(`${tmpdir()}/watchdog-artifacts-`);
  onTestFinished(() => fs.rmSync(dir, { recursive: true, force: true }), 120_000);
  return dir;
}

/** Writes artifacts as ansible-runner does, one event a second. test/integration/outcomes.test.ts has the real ones. */
class Run {
  counter = 0;
  runnerLives = true;
  #ids = new Map();
  #task = {};

  constructor(dir = tempDir(), startMs = T0) {
    Object.assign(this, { dir, nowMs: startMs, events: `${dir}/job_events` });
    fs.mkdirSync(this.events, { recursive: true });
    this.write("command", "{}");
  }

  write(name, content) {
    fs.writeFileSync(`${this.dir}/${name}`, content);
    fs.utimesSync(`${this.dir}/${name}`, this.nowMs / 1000, this.nowMs / 1000);
    return this;
  }

  wait(seconds) {
    this.nowMs += seconds * 1000;
    return this;
  }

  event(event, data = {}, { stdout = "", uuid = randomUUID() } = {}) {
    const created = new Date(this.wait(1).nowMs).toISOString().replace("Z", "");
    const name = this.runnerLives ? `${++this.counter}-${uuid}.json` : `${uuid}-partial.json`;
    this.last = `${this.events}/${name}`;
    const event_data = { ...this.#task, ...data, uuid };
    return this.write(`job_events/${name}`, JSON.stringify({ uuid, stdout, event, created, event_data }));
  }

  /** Makes it the task of the events that follow. */
  in(task, task_action = "command") {
    if (!this.#ids.has(task)) this.#ids.set(task, { line: this.#ids.size + 1, starts: 0 });
    const { line } = this.#ids.get(task);
    const task_uuid = `02fc0000-0001-f2df-09d1-${String(line).padStart(12, "0")}`;
    this.#task = { task, task_uuid, task_action, task_path: `/play.yml:${line}` };
    return this;
  }

  task(name, { hosts = ["localhost"], action = "command" } = {}) {
    this.in(name, action);
    const starts = ++this.#ids.get(name).starts;
    const uuid = this.#task.task_uuid + (starts > 1 ? `_${starts}` : "");
    this.event("playbook_on_task_start", {}, { stdout: `TASK [${name}]`, uuid });
    for (const host of hosts) this.event("runner_on_start", { host });
    return this;
  }

  ok(res = {}, host = "localhost") {
    return this.event("runner_on_ok", { host, res });
  }

  failed(res = {}, { ignore_errors = null, stdout = "" } = {}) {
    return this.event("runner_on_failed", { host: "localhost", res, ignore_errors, event_loop: null }, { stdout });
  }

  retries(count, { host = "localhost" } = {}) {
    for (let attempts = 1; attempts <= count; attempts++) {
      this.event("runner_retry", { host, res: { attempts } });
    }
    return this;
  }

  async noise(count) {
    const first = this.counter + 1;
    this.counter += count;
    await writeMany(count, (index) => `${this.events}/${first + index}-verbose.json`, '{"event": "verbose"}');
    return this;
  }

  recap(counts = {}) {
    this.#task = {};
    const headings = ["failures", "rescued", "dark"].map((key) => [key, counts[key] ? { localhost: counts[key] } : {}]);
    this.event("playbook_on_stats", Object.fromEntries(headings));
    const line = `localhost : ok=1 failed=${counts.failures ?? 0} skipped=0 rescued=${counts.rescued ?? 0}`;
    return this.write("stdout", `\r\nPLAY RECAP ***\r\n${line}\r\n`);
  }

  end(status, rc = status === "successful" ? "0" : "2") {
    return this.write("status", status).write("rc", rc);
  }

  succeed() {
    return this.recap().end("successful");
  }
}

/** The real host, counting what is opened, read and listed. */
function metered() {
  const used = { opens: 0, bytes: 0, listings: 0 };
  const meter = {
    ...host,
    withFile(path, use) {
      used.opens++;
      return host.withFile(path, (file) => {
        const read = (position, length) => {
          const bytes = file.read(position, length);
          used.bytes += bytes.length;
          return bytes;
        };
        return use({ ...file, read });
      });
    },
    entries(path) {
      used.listings++;
      return host.entries(path);
    },
  };
  return { meter, used };
}

/** A host that does something just before its nth open. */
function interfering(nth, act) {
  let opens = 0;
  const withFile = (path, use) => {
    if (++opens === nth) act();
    return host.withFile(path, use);
  };
  return { ...host, withFile };
}

describe("the taskState", () => {
  it("is undefined for a run that keeps no events", async () => {
    const streamed = Object.assign(new Run(), { runnerLives: false });
    expect(await readTaskState(host, streamed.dir)).toBeUndefined();
    expect(await readTaskState(host, streamed.task("Passing by").dir)).toBeUndefined();
    expect(await readTaskState(host, `${tempDir()}/gone`)).toBeUndefined();
  });

  const banner = (title) => `\r\n${title} ${"*".repeat(20)}\n`;

  it.for([
    ["the last task", [banner("TASK [First]"), "ok: [a]\n", banner("TASK [db : Wait [é]]")], "db : Wait [é]"],
    ["a handler", [banner("TASK [First]"), banner("RUNNING HANDLER [Restart]")], "Restart"],
    ["a task without its arguments", [banner(`TASK [Log in password=${CANARY} x, user=a]`)], "Log in"],
    ["a task with its controls escaped", [banner("TASK [a\u001b[2J]")], "a\\x1b[2J"],
    ["no task that is only arguments", [banner(`TASK [password=${CANARY}]`)], undefined],
    ["no task that an argument imitates", ["\r\nTASK [Copy content=a\r\n", banner(`TASK [${CANARY}]`)], undefined],
    ["no task of an earlier play", [banner("TASK [First]"), banner("PLAY [second]")], undefined],
    ["no task after the recap", [banner("TASK [First]"), banner("PLAY RECAP")], undefined],
  ])("names from the stdout of a run with no events %s", async ([, parts, name]) => {
    const state = await readTaskState(host, new Run().write("stdout", parts.join("")).dir);
    expect([state?.task.name, state?.progress]).toEqual([name, undefined]);
  });

  it("takes a loop item for progress, but no retry, async poll or verbose line", async () => {
    const run = new Run().task("First").ok().task("Wait").retries(2);
    run.event("runner_item_on_ok", { host: "localhost" }).retries(3);
    run.event("runner_on_async_poll", { host: "localhost" }).event("verbose");
    expect(await readTaskState(host, run.dir)).toMatchObject({
      task: { name: "Wait", action: "command", path: "/play.yml:2" },
      taskStartedMs: T0 + 4000,
      progress: { counter: 8, writtenMs: T0 + 8000 },
      attempts: 3,
      hosts: ["localhost"],
      answered: 0,
    });
  });

  it("opens only the ends of a long loop on one host", async () => {
    const run = new Run().task("Loop");
    for (let item = 0; item < 300; item++) run.event("runner_item_on_ok", { host: "localhost" });
    const { meter, used } = metered();
    const expected = { task: { name: "Loop" }, progress: { counter: 302 }, attempts: 2, hosts: ["localhost"] };
    expect(await readTaskState(meter, run.retries(2).dir)).toMatchObject(expected);
    expect(used).toMatchObject({ opens: 10, listings: 1 });
  });

  it("sees a host's answer in the middle of another host's long loop", async () => {
    const run = new Run().task("Loop", { hosts: ["a", "b"] });
    for (let item = 0; item < 60; item++)
      run.event(item === 30 ? "runner_on_ok" : "runner_item_on_ok", { host: item === 30 ? "a" : "b" });
    expect(await readTaskState(host, run.dir)).toMatchObject({ hosts: ["b"], answered: 1 });
  });

  it("tells whether a task has failed since an event, unless its errors are ignored", async () => {
    const run = new Run().task("Rescued").failed().task("Stalled");
    const { progress } = await readTaskState(host, run.dir);
    run.failed({}, { ignore_errors: true });
    expect(await hasFailedSince(host, run.dir, progress.counter)).toBe(false);
    run.task("Bad").failed().task("Always");
    expect(await hasFailedSince(host, run.dir, progress.counter)).toBe(true);
  });

  it("opens nothing before the newest task", async () => {
    const run = new Run();
    for (let task = 0; task < 30; task++) run.task(`Task ${task}`).ok();
    const { meter, used } = metered();
    expect((await readTaskState(meter, run.task("Last").dir)).task.name).toBe("Last");
    expect(used.opens).toBe(2);
  });

  it("names a few of the hosts that have not answered", async () => {
    const run = new Run().task("Ping", { hosts: [..."abcdefgh"] }).ok({}, "a");
    run.event("runner_on_unreachable", { host: "c" }).retries(2, { host: "b" }).retries(3, { host: "d" });
    expect(await readTaskState(host, run.dir)).toMatchObject({ hosts: [..."bdefg"], answered: 2, attempts: 3 });
  });

  it("gives the task of the host that is left behind under the free strategy", async () => {
    const run = new Run().task("Stuck", { hosts: ["a"] }).task("Stuck", { hosts: ["b"] });
    run.ok({}, "b").task("Later", { hosts: ["b"] });
    const expected = { task: { name: "Stuck" }, hosts: ["a"], answered: 1, taskStartedMs: T0 + 1000 };
    expect(await readTaskState(host, run.ok({}, "b").dir)).toMatchObject(expected);
  });

  it("clips a long name and escapes control characters, whether the event is parsed or skimmed", async () => {
    for (const length of [20_000, 300_000]) {
      const run = new Run().task("Previous").ok();
      run.task(`\u001b"${"é".repeat(length)}`, { hosts: ["a\u0007"] });
      const { task, hosts } = await readTaskState(host, run.dir);
      expect(task).toEqual({ name: `\\x1b"${"é".repeat(198)}…`, action: "command", path: "/play.yml:2" });
      expect(hosts).toEqual(["a\\x07"]);
    }
  });

  it("does not fall back to the previous task when a start cannot be read", async () => {
    const run = new Run().task("Previous").ok();
    fs.writeFileSync(run.task("Next", { hosts: [] }).last, '{"uuid": "');
    expect((await readTaskState(host, run.dir)).task).toBeUndefined();
    run.event("runner_on_start", { host: "localhost" });
    expect((await readTaskState(host, run.dir)).task.name).toBe("Next");
  });

  it("finds the task under 3,000 other events with 1,210 opens, and claims no silence that it has not seen", async () => {
    const run = await new Run().task("Buried").noise(3000);
    const { meter, used } = metered();
    const taskState = await readTaskState(meter, run.dir);
    expect([taskState.task.name, taskState.progress.counter]).toEqual(["Buried", 2003]);
    expect(used).toMatchObject({ opens: 1210, listings: 2 });
  });

  it("knows the age and the attempts of a long until loop that it sees for the first time", async () => {
    const run = new Run().task("Wait").retries(1500);
    expect(await readTaskState(host, run.dir)).toMatchObject({ attempts: 1500, progress: { counter: 2 } });
  });

  it("does not overlook a loop item among the events that it skips", async () => {
    const run = new Run().task("Wait").retries(300).event("runner_item_on_ok", { host: "localhost" });
    const taskState = await readTaskState(host, run.retries(1100).dir);
    expect(taskState.attempts).toBe(1100);
    expect(taskState.progress.counter).toBeGreaterThanOrEqual(303);
  });

  it("names no host whose answer may be among the events that it skips", async () => {
    const run = await new Run().task("Wait", { hosts: ["a", "b"] }).noise(300);
    await run.ok({}, "a").noise(1000);
    expect((await readTaskState(host, run.retries(1, { host: "b" }).dir)).hosts).toEqual(["b"]);
  });

  it("lists again when a file that was being written is missed", async () => {
    const run = new Run().task("Ping", { hosts: ["a", "b"] }).ok({}, "a");
    const missed = run.last.split("/").at(-1);
    run.retries(1, { host: "b" });
    fs.utimesSync(run.events, 1, 1);
    let passes = 0;
    function* entries(path) {
      const first = ++passes === 1;
      for (const name of host.entries(path)) if (!first || name !== missed) yield name;
      fs.utimesSync(path, 2, 2);
    }
    expect((await readTaskState({ ...host, entries }, run.dir)).hosts).toEqual(["b"]);
  });

  it("passes over a FIFO, a directory, a link and JSON of any shape", async () => {
    const run = new Run().task("Real");
    execFileSync("mkfifo", [`${run.events}/10-fifo.json`]);
    fs.mkdirSync(`${run.events}/11-directory.json`);
    fs.symlinkSync("12-loop.json", `${run.events}/12-loop.json`);
    const shapes = ["", "null", "[]", "7", '{"event": {}}', '{"event": "verbose", "event_data": 1, "stdout": 2}'];
    for (const [index, shape] of shapes.entries()) run.write(`job_events/${20 + index}-odd.json`, shape);
    expect(await readTaskState(host, run.dir)).toMatchObject({ task: { name: "Real" }, progress: { counter: 2 } });
  });

  it("gives way whenever 5 ms have passed", async () => {
    const run = await new Run().task("Buried").noise(300);
    let now = 0;
    const rests = [0];
    const slow = { ...host, monotonicMs: () => now, sleep: async () => void rests.push(now) };
    slow.yieldIfDue = createTimeSlicer(slow);
    slow.withFile = (path, use) => {
      now++;
      return host.withFile(path, use);
    };
    await readTaskState(slow, run.dir);
    expect(now).toBe(312);
    expect(Math.max(...[...rests.slice(1), now].map((at, index) => at - rests[index]))).toBe(6);
  });
});

describe("the ending", () => {
  const both = async (run) => [await readEnding(host, run.dir, true), await readEnding(host, run.dir, false)];
  const outcomes = async (run) => (await both(run)).map((ending) => ending.outcome);

  it("opens no event of a successful run", async () => {
    const run = new Run().task("Fine").failed({}, { ignore_errors: true }).succeed();
    const { meter, used } = metered();
    expect(await readEnding(meter, run.dir, true)).toEqual({ outcome: "successful", endedMs: run.nowMs });
    expect(used).toMatchObject({ opens: 2, listings: 0 });
    fs.rmSync(`${run.dir}/stdout`);
    expect(await outcomes(run)).toEqual(["successful", "successful"]);
  });

  it("names the task that failed, not what followed it, with its silence and its whole time", async () => {
    const run = new Run().task("Wait").retries(10).wait(29).failed({ msg: CANARY, rc: 1 });
    run.task("Always").failed({}, { ignore_errors: true }).recap({ failures: 1 }).end("failed");
    const task = { name: "Wait", action: "command", path: "/play.yml:1" };
    const times = { endedMs: run.nowMs, failedMs: expect.any(Number), taskQuietMs: 30_000, taskTotalMs: 41_000 };
    const expected = { outcome: "failed", task, ...times };
    expect(await both(run)).toEqual([expected, expected]);
  });

  it("finds the start of a task that failed after many attempts, and a failure under many events", async () => {
    const run = await new Run().task("Wait").retries(300).failed().noise(10_100);
    const ending = await readEnding(host, run.recap({ failures: 1 }).end("failed").dir, true);
    expect(ending).toMatchObject({ task: { name: "Wait" }, taskQuietMs: 1000, taskTotalMs: 302_000 });
  });

  it("fails a rescued run only for the operator", async () => {
    const run = new Run().task("Try").failed().task("Rescue").ok().recap({ rescued: 1 }).end("successful");
    expect(await both(run)).toMatchObject([
      { outcome: "failed", cause: "rescued", task: { name: "Try" } },
      { outcome: "successful" },
    ]);
  });

  it("sees a rescue on one host of several, and one whose recap is lost", async () => {
    const run = new Run().task("Try").failed().recap({ rescued: 1 }).end("successful");
    run.write("stdout", "\r\nPLAY RECAP ***\r\na : failed=0 rescued=0\r\nlocalhost : failed=0 rescued=1\r\n");
    const rescued = { outcome: "failed", cause: "rescued", task: { name: "Try" } };
    expect(await readEnding(host, run.dir, true)).toMatchObject(rescued);
    fs.rmSync(run.last);
    expect(await readEnding(host, run.dir, true)).toMatchObject(rescued);
  });

  it("measures the silence of the host that failed", async () => {
    const run = new Run().task("Wait", { hosts: ["localhost", "b"] }).retries(8, { host: "b" });
    expect((await readEnding(host, run.failed().recap({ failures: 1 }).end("failed").dir, true)).taskQuietMs).toBe(
      10_000,
    );
  });

  it("counts the attempts of a spent until, but not of one that was met", async () => {
    const attemptsOf = async (run) =>
      (await readEnding(host, run.recap({ failures: 1 }).end("failed").dir, true)).attempts;
    expect(await attemptsOf(new Run().task("Spent").retries(8).failed({ attempts: 8 }))).toBe(8);
    expect(await attemptsOf(new Run().task("Met").retries(2).failed({ attempts: 3 }))).toBeUndefined();
    expect(await attemptsOf(new Run().task("Met at once").failed({ attempts: 1 }))).toBeUndefined();
  });

  it("gives the position of the failed host's first failed item, and that item's own attempts", async () => {
    const run = new Run().task("Loop", { hosts: ["localhost", "b"] });
    const item = (result, res = {}, host = "localhost") => run.event(`runner_item_on_${result}`, { host, res });
    item("failed", {}, "b").retries(1);
    item("ok");
    item("skipped").retries(2);
    item("failed", { attempts: 2 }).retries(5);
    item("failed", { attempts: 5 }).failed().recap({ failures: 1 }).end("failed");
    expect(await readEnding(host, run.dir, true)).toMatchObject({ item: 3, attempts: 2 });
  });

  it("does not blame rescue for a run that failed anyway", async () => {
    const run = new Run().task("Try").failed().task("Give up").failed().recap({ rescued: 1, failures: 1 });
    const { cause, task } = await readEnding(host, run.end("failed").dir, true);
    expect([cause, task.name]).toEqual([undefined, "Give up"]);
  });

  it("passes an unreachable host only for the operator", async () => {
    const run = new Run().task("Ping").event("runner_on_unreachable", { host: "localhost" });
    expect(await both(run.recap({ dark: 1 }).end("failed"))).toMatchObject([
      { outcome: "successful" },
      { outcome: "failed", task: { name: "Ping" } },
    ]);
  });

  it("follows the operator in forgiving all once requeue_after has answered", async () => {
    const requeue = (run, action) => run.task("Before").failed().task("Requeue", { action });
    const fail = (run) => run.task("After").failed().recap({ failures: 1 }).end("failed");
    for (const action of ["requeue_after", "operator_sdk.util.requeue_after"]) {
      expect(await outcomes(fail(requeue(new Run(), action).ok()))).toEqual(["successful", "failed"]);
    }
    const skipped = requeue(new Run(), "requeue_after").event("runner_on_skipped", { host: "localhost" });
    expect(await outcomes(fail(skipped))).toEqual(["failed", "failed"]);
    expect(await outcomes(fail(requeue(new Run(), "requeue_after").failed()))).toEqual(["failed", "failed"]);
  });

  it("tells a killed runner from artifacts that are gone or cannot be read", async () => {
    const run = new Run().task("In flight");
    const killed = { outcome: "interrupted", cause: "runner_killed", task: { name: "In flight" } };
    expect(await both(run)).toMatchObject([killed, killed]);
    expect(await outcomes(run.write("status", ""))).toEqual(["unknown", "unknown"]);
    // Rotation has come this far.
    fs.rmSync(`${run.end("successful").dir}/status`);
    expect(await outcomes(run)).toEqual(["unknown", "unknown"]);
    fs.rmSync(`${run.dir}/rc`);
    execFileSync("mkfifo", [`${run.dir}/status`]);
    expect(await outcomes(run)).toEqual(["unknown", "unknown"]);
    const held = host.hold(run.dir);
    onTestFinished(held.release);
    fs.rmSync(run.dir, { recursive: true });
    expect([await outcomes(run), await outcomes({ dir: held.path })].flat()).toEqual(Array(4).fill("unknown"));
  });

  it("takes the runner's word when there are no events", async () => {
    expect(await readEnding(host, new Run().end("failed").dir, true)).toEqual({ outcome: "failed", endedMs: T0 });
    expect(await outcomes(new Run().end("successful"))).toEqual(["successful", "successful"]);
  });

  it("blames a dead worker or a killed playbook on the task in flight, not on one that was rescued", async () => {
    const inFlight = () => new Run().task("Rescued").failed().task("In flight").wait(9);
    const worker = inFlight().event("error", {}, { stdout: "ERROR! A worker was found in a dead state" });
    const other = inFlight().event("error", {}, { stdout: "ERROR! The requested handler was not found" });
    const runs = [worker.end("failed", "1"), inFlight().wait(1).end("failed", "None"), other.end("failed", "1")];
    const endings = await Promise.all(runs.map((run) => readEnding(host, run.dir, true)));
    expect(endings.map(({ cause, task, taskQuietMs }) => [cause, task.name, taskQuietMs])).toEqual([
      ["worker_killed", "In flight", 10_000],
      ["playbook_killed", "In flight", 10_000],
      [undefined, "In flight", 10_000],
    ]);
  });

  it.for([
    [{ rc: -9 }, "process_killed"],
    [{ rc: 137, stdout: "x".repeat(200_000) }, "process_killed"],
    [{ results: [{ rc: 137, failed: true }] }, "process_killed"],
    [{ results: [{ rc: 137, failed: false }] }, undefined],
    [{ rc: 1, result: { rc: 137 }, msg: "A worker was found in a dead state" }, undefined],
  ])("says SIGKILL only on the exit code of what failed, case %#", async ([result, cause]) => {
    const run = new Run().task("Dump").failed(result).recap({ failures: 1 }).end("failed");
    expect((await readEnding(host, run.dir, true)).cause).toBe(cause);
  });

  it("reads only the ends of a failure of 400 MB, and takes nothing from its result", async () => {
    const run = new Run().task("Huge").failed({ task: CANARY, host: CANARY, ignore_errors: true }, { stdout: "HERE" });
    const [head, tail] = fs.readFileSync(run.last, "utf8").split("HERE");
    fs.writeFileSync(run.last, head);
    fs.truncateSync(run.last, 400e6);
    fs.appendFileSync(run.last, tail);
    run.task("Ignored").failed({ big: "x".repeat(100_000) }, { ignore_errors: true });
    const { meter, used } = metered();
    const ending = await readEnding(meter, run.recap({ failures: 1 }).end("failed").dir, true);
    expect(ending.task.name).toBe("Huge");
    expect(JSON.stringify(ending)).not.toContain(CANARY);
    expect(used.bytes).toBeLessThan(40e6);
  });

  it("names a task whose name has 3 MB, says that the name was cut, and reads it into one small buffer", async () => {
    const run = new Run().task("n".repeat(3e6)).failed().recap({ failures: 1 }).end("failed");
    const buffers = new Set();
    const record = (file) => (position, length, into) => {
      const bytes = file.read(position, length, into);
      buffers.add(bytes.buffer);
      return bytes;
    };
    const withFile = (path, use) => host.withFile(path, (file) => use({ ...file, read: record(file) }));
    expect((await readEnding({ ...host, withFile }, run.dir, true)).task.name).toBe(`${"n".repeat(200)}…`);
    expect([...buffers].reduce((sum, { byteLength }) => sum + byteLength, 0)).toBeLessThan(1e6);
  });

  it("keeps the outcome when the artifacts are rotated away during the read", async () => {
    const run = new Run().task("Bad").failed().recap({ failures: 1 }).end("failed");
    const rotating = interfering(3, () => fs.rmSync(run.dir, { recursive: true }));
    expect(await readEnding(rotating, run.dir, true)).toEqual({ outcome: "failed", endedMs: run.nowMs });
  });
});

describe("the tasks that change every time", () => {
  const run = (sometimes) =>
    new Run()
      .task("Sometimes")
      .ok({ changed: sometimes })
      .task(`Always, at ${randomUUID()}`)
      .ok({ changed: true })
      .task("Nested")
      .ok({ changed: false, result: { changed: true } })
      .task("Hidden")
      .event("runner_on_ok", { res: { censored: "" } }, { stdout: "\u001b[0;33mchanged: [localhost]" })
      .succeed();
  const lines = async (using, runs) => {
    const dirs = runs.map(({ dir }) => dir);
    return (await readAlwaysChangedTasks(using, dirs)).map(({ path }) => Number(path.split(":")[1]));
  };

  it("are known by file and line, in the runs that can be read", async () => {
    expect(await lines(host, [run(true), { dir: `${tempDir()}/gone` }, run(false), run(true)])).toEqual([2, 4]);
    expect(await lines(host, [])).toEqual([]);
  });

  it("are not lost with a run that is rotated away half read", async () => {
    const runs = [run(true), run(true)];
    const rotating = interfering(4, () => fs.rmSync(runs[0].dir, { recursive: true }));
    expect(await lines(rotating, runs)).toEqual([1, 2, 4]);
  });

  it("are at most twenty", async () => {
    const busy = new Run();
    for (let task = 0; task < 25; task++) busy.task(`Task ${task}`).ok({ changed: true });
    expect(await lines(host, [busy])).toHaveLength(20);
  });
});

describe("the resource's facts", () => {
  const uid = randomUUID();
  const read = (content, resource = AWX) => {
    const dir = tempDir();
    fs.mkdirSync(`${dir}/env`);
    fs.writeFileSync(`${dir}/env/extravars`, typeof content === "string" ? content : JSON.stringify(content));
    fs.mkdirSync(`${dir}/artifacts/1`, { recursive: true });
    return readRunMetadata(host, `${dir}/artifacts/1`, resource);
  };

  it("are its uid and whether it is being deleted, and nothing of its spec", async () => {
    const spec = { password: CANARY, metadata: { uid: "other", deletionTimestamp: "now" } };
    expect(await read({ ...spec, _awx_ansible_com_awx: { metadata: { uid }, spec } })).toEqual({
      uid,
      finalizer: false,
    });
  });

  it("are read under markUnsafe, and for a group with a hyphen or none", async () => {
    const object = { metadata: { uid: { __ansible_unsafe: uid }, deletionTimestamp: { __ansible_unsafe: "2026" } } };
    const facts = { uid, finalizer: true };
    expect(await read({ _my_app_io_awx: object }, { ...AWX, group: "my-app.io" })).toEqual(facts);
    expect(await read({ __secret: object }, { ...AWX, group: "", kind: "Secret" })).toEqual(facts);
  });

  it("are unknown for a file that is missing, half written, too large or about something else", async () => {
    const variables = { _awx_ansible_com_awx: { metadata: { uid } } };
    for (const content of [
      JSON.stringify(variables).slice(0, -3),
      { ...variables, big: "x".repeat(2e6) },
      {},
      "null",
    ]) {
      expect(await read(content)).toBeUndefined();
    }
    expect(await readRunMetadata(host, tempDir(), AWX)).toBeUndefined();
  });
});

describe("RESOURCE", () => {
  const node = { ...AWX, kind: "Node", namespace: "" };

  it("is a Kind in any letter case with the whole name, or a job id", () => {
    expect([resourceSelector(AWX), resourceSelector(node)]).toEqual(["AWX/prod/demo", "Node/demo"]);
    const matches = (selector) => matchesSelector(selector, { resource: AWX, job: "42" });
    expect(["AWX/prod/demo", "awx/prod/demo", "AWX prod/demo", "42"].every(matches)).toBe(true);
    expect(["AWX/demo", "AWX/prod/Demo", "AWX/prod", "AWX", "demo", "4", "", "Node/prod/demo"].some(matches)).toBe(
      false,
    );
    expect(matchesSelector("node/demo", { resource: node })).toBe(true);
    expect(matchesSelector("", { job: "" })).toBe(false);
  });
});

describe("history", () => {
  function operator() {
    const root = `${tempDir()}/ansible-operator/runner`;
    const runnerDirs = [{ pid: process.pid, directory: `${root}/v1/Secret/any` }];
    const ask = (selector, { json = false, errors = false, running = [] } = {}) =>
      readHistory(host, { pids: [], runnerDirs, running, seenMs: Date.now() }, selector, { json, errors });
    const start = (job, minute, path = "awx.ansible.com/v1beta1/AWX/prod/demo") =>
      new Run(`${root}/${path}/artifacts/${job}`, T0 + minute * 60_000);
    return { root, ask, start };
  }

  it("prints a resource's runs, its slowest tasks and what always changes", async () => {
    const { ask, start } = operator();
    start("7", 0).task("Apply").ok({ changed: true }).task("Migrate").wait(18).ok({ changed: true }).succeed();
    start("5", 1).task("Apply").ok({ changed: true }).task("Migrate").wait(28).ok().succeed();
    start("6", 2).task("Apply").ok().task("Migrate").wait(69).end("failed", "None");
    expect(await ask("awx/prod/demo")).toEqual({
      status: 0,
      text: `AWX prod/demo: 2 successful, 1 failed
  STARTED (UTC)        JOB   TOOK  OUTCOME
  2026-01-01 00:00:00  7    25.0s  successful
  2026-01-01 00:01:00  5    35.0s  successful
  2026-01-01 00:02:00  6    1m14s  failed      at Migrate (/play.yml:2): the playbook was killed

Slowest tasks
   MEAN                          MAX  RUNS  COUNT  TASK
  40.0s  ████████████████████  1m10s     3      3  Migrate (/play.yml:2)
   2.0s  █                      2.0s     3      3  Apply (/play.yml:1)

Changed in all 2 successful runs
  Apply (/play.yml:1)
`,
    });
    const [one] = JSON.parse((await ask("5", { json: true })).text).resources;
    expect([one.runs.map(({ job }) => job), one.slowestTasks[0].meanSeconds]).toEqual([["5"], 30]);
    start("4", 9).task("Apply");
    const [live] = JSON.parse(
      (await ask("awx/prod/demo", { json: true, running: [{ resource: AWX, job: "4" }] })).text,
    ).resources;
    expect([live.runs.at(-1), live.comparedJobs]).toMatchObject([{ job: "4", outcome: "running" }, ["7", "5"]]);
  });

  it("prints a repeated error once, with how long ago it was, and without the slowest tasks", async () => {
    const { ask, start } = operator();
    const fail = (run) => run.recap({ failures: 1 }).end("failed");
    const minute = (Date.now() - T0) / 60_000 - 30;
    fail(start("1", minute).task("Wait").failed({ msg: "refused" }));
    for (const job of [2, 3, 4])
      fail(
        start(String(job), minute + job)
          .task("Wait")
          .retries(8)
          .failed({ attempts: 8 }),
      );
    const { text } = await ask("AWX/prod/demo", { errors: true });
    expect(text).toContain("at Wait (/play.yml:1): the task ran out of its 8 attempts");
    expect(text.match(/^Error in .*\n.*/gm)).toEqual([
      expect.stringMatching(/job 1, \d+m\d+s ago\n {2}\| refused$/),
      expect.stringMatching(/job 4, 2[56]m\d+s ago, and in 2 earlier runs\n.*ran out of attempts/),
    ]);
    expect(text).not.toContain("Slowest");
    start("5", minute + 5)
      .task("Wait")
      .failed({ msg: CANARY }, { ignore_errors: true })
      .succeed();
    expect((await ask("5", { errors: true, json: true })).text).not.toContain(CANARY);
    const [{ runs, slowestTasks }] = JSON.parse((await ask("4", { errors: true, json: true })).text).resources;
    expect([runs[0].attempts, slowestTasks.length]).toEqual([8, 1]);
  });

  it("finds each shape of resource once, follows no link, and lists them for an unknown one", async () => {
    const { root, ask, start } = operator();
    const paths = ["g.io/v1/Big/one", "g.io/v1/Small/ns/artifacts", "g.io/v1/Small/ns/two", "v1/Node/n", "v1/Pod/ns/p"];
    for (const path of paths) fs.symlinkSync(start("1", 0, path).succeed().dir, `${root}/${path}/artifacts/latest`);
    fs.symlinkSync(`${root}/v1`, `${root}/v2`);
    const { resources } = JSON.parse((await ask(undefined, { json: true })).text);
    expect(resources.map(({ runs }) => runs.length)).toEqual([1, 1, 1, 1, 1]);
    expect(await ask("Pod/\u001b")).toEqual({
      status: 1,
      error: `no resource or job matches "Pod/\\x1b". These exist:
  Node/n
  Pod/ns/p
  Big/one
  Small/ns/artifacts
  Small/ns/two`,
    });
  });

  it("does not take a run that has started since the look at the processes for a killed one", async () => {
    const { ask, start } = operator();
    start("1", 0).task("Killed");
    start("2", (Date.now() - T0) / 60_000 + 10).task("Just started");
    const [{ runs }] = JSON.parse((await ask(undefined, { json: true })).text).resources;
    expect(runs).toMatchObject([
      { job: "1", outcome: "interrupted", task: { name: "Killed" } },
      { job: "2", outcome: "running", runSeconds: 0 },
    ]);
  });

  it("does not take a killed run for a running one of another resource that has the same job id", async () => {
    const { ask, start } = operator();
    start("1", 0).task("Killed");
    start("1", 0, "awx.ansible.com/v1beta1/AWX/prod/other").task("Running");
    const running = [{ resource: { ...AWX, name: "other" }, job: "1" }];
    const { resources } = JSON.parse((await ask(undefined, { json: true, running })).text);
    expect(resources.map(({ runs }) => runs[0].outcome)).toEqual(["interrupted", "running"]);
  });

  it("counts a slow runner's start-up as part of its run, but lets no runs overlap", async () => {
    const { ask, start } = operator();
    start("1", 1).wait(57).succeed();
    const { dir } = start("2", 2).succeed();
    const extravars = `${dir}/../../env/extravars`;
    fs.mkdirSync(`${dir}/../../env`);
    const starts = async (spawnedSeconds) => {
      fs.writeFileSync(extravars, "{}");
      fs.utimesSync(extravars, 0, T0 / 1000 + spawnedSeconds);
      const [{ runs }] = JSON.parse((await ask(undefined, { json: true })).text).resources;
      return runs.map(({ startedAt }) => (Date.parse(startedAt) - T0) / 1000);
    };
    expect(await starts(117)).toEqual([57, 118]);
    // It was written for a run that has no artifacts yet, or long before any.
    expect([await starts(125), await starts(0)].flat()).toEqual([60, 120, 60, 120]);
  });

  it("says why there may be nothing to show", async () => {
    const { ask } = operator();
    expect(await ask(undefined)).toEqual({ status: 0, text: expect.stringContaining("Found no artifacts") });
    expect(await ask("AWX/a/b")).toEqual({ status: 1, error: expect.stringContaining("Found no artifacts") });
  });
});
