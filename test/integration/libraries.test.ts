import { execFileSync } from "node:child_process";
import { statSync } from "node:fs";
import { dirname } from "node:path";
import { describe, expect } from "vitest";
import { itOnModules as sandboxed } from "../support/fixtures.ts";
import { Sandbox } from "../support/sandbox.ts";
import { startServers } from "../support/servers.ts";
import { readIfThere, sleep } from "../support/wait.ts";

const GRACE_MS = 1500;
const RESTLESS_MS = 3000;
const TIMERS = ["--grace-period", `${GRACE_MS}ms`, "--restless-grace-period", `${RESTLESS_MS}ms`];
const STACKS = ["on", "off"];
const { PYTHON_LIBRARIES, MODULE_PYTHON } = process.env;

const python = (program, code) => execFileSync(program, ["-c", code], { encoding: "utf8" }).trim();

// biome-ignore lint/correctness/noEmptyPattern: Vitest reads from this pattern which fixtures are needed
async function serve({}, use) {
  const home = new Sandbox();
  try {
    await use(await startServers(home));
  } finally {
    await home.close();
  }
}

/** `servers` has the `ports` of servers.py, and how many `ticks` they send. */
const it = sandboxed.extend({ servers: [serve, { scope: "file" }] });

/** Runs the clients module, then checks that its own result arrived. */
async function play(box, ports, mode, stream, interpreter = PYTHON_LIBRARIES) {
  const mark = box.path("mark");
  const task = { clients: { mode, stream, mark, ports }, register: "out" };
  const check = { assert: { that: [`out.token == '${mark}'`, "out is changed"] } };
  const run = await box.playbook([task, check], { vars: { ansible_python_interpreter: interpreter } });
  return { run, mark };
}

async function expectCured({ box, watch, servers }, stacks, { mode, kind, where, interpreter }) {
  const watchdog = await watch([...TIMERS, "--stacks", stacks]);
  const { run, mark } = await play(box, servers.ports, mode, "silent", interpreter);
  await watchdog.record("hang_outcome", (record) => record.outcome === "killed");
  await run.succeeds();
  expect(watchdog.events("hang")).toMatchObject([{ pid: Number(readIfThere(`${mark}.pid`)), module: "clients", kind }]);
  const [hang] = watchdog.events("hang");
  expect(hang.time - statSync(`${mark}.pid`).mtimeMs).toBeGreaterThanOrEqual(
    hang.kind === "still" ? GRACE_MS : RESTLESS_MS,
  );
  if (stacks === "on") expect(hang).toMatchObject({ proof: "stack", where: expect.stringMatching(where) });
  else expect([hang.proof, hang.where]).toEqual(["directory", undefined]);
}

/** The headers of the answer may come in the same clock tick as the request left, and then do not count as an answer. */
const EITHER = expect.stringMatching(/^(still|restless)$/);

const HANGS = {
  "a thread that reads a silent gRPC stream": { mode: "grpc_stream", kind: "restless", where: /grpc\/\w+\.py:\d+/ },
  "a thread that waits for a paramiko command": { mode: "paramiko_command", kind: "restless", where: /paramiko\// },
  "a boto3 upload whose source never ends": { mode: "boto3_upload", kind: EITHER, where: /s3transfer\/upload\.py/ },
  "a silent Kubernetes watch": { mode: "kubernetes_watch", kind: EITHER, where: /urllib3\/response\.py/ },
  "the Kubernetes client's pool, joined at exit": { mode: "kubernetes_request", kind: EITHER, where: /api_client/ },
};

describe.concurrent.for(STACKS)("with stacks %s, a module is cured that hangs on", (stacks) => {
  it.for(Object.keys(HANGS))("%s", (name, { box, watch, servers }) =>
    expectCured({ box, watch, servers }, stacks, HANGS[name]),
  );

  // Only the matrix has Python 3.6. Later versions do not hang there.
  if (MODULE_PYTHON && python(MODULE_PYTHON, "import sys; print(sys.version_info < (3, 7))") === "True") {
    const hang = { mode: "kubernetes_10", kind: "still", where: /^__del__ /, interpreter: MODULE_PYTHON };
    it("a pool joined in __del__, as in the kubernetes 10 client [versions]", ({ box, watch, servers }) =>
      expectCured({ box, watch, servers }, stacks, hang));
  }
});

describe.concurrent("with stacks on and off, real work is spared", () => {
  const watchBothWays = (watch, args) => Promise.all(STACKS.map((stacks) => watch([...args, "--stacks", stacks])));

  it.for([
    ["a gRPC stream", "grpc_stream"],
    ["a paramiko command's output", "paramiko_command"],
    ["a boto3 download", "boto3_download"],
    ["a Kubernetes watch", "kubernetes_watch"],
  ])("while %s trickles in after the result", async ([, mode], { box, watch, servers }) => {
    const watchdogs = await watchBothWays(watch, TIMERS);
    const { run, mark } = await play(box, servers.ports, mode, "ticks");
    await Promise.all(watchdogs.map((watchdog) => watchdog.reaches("modules", { state: "finished" }, 1)));
    await run.succeeds();
    expect(watchdogs.flatMap((watchdog) => watchdog.events("hang"))).toEqual([]);
    expect(readIfThere(`${mark}.done`)).toBe(String(servers.ticks));
  });

  it("while a worker waits for a silent command over paramiko", async ({ box, watch, servers }) => {
    const library = dirname(python(PYTHON_LIBRARIES, "import paramiko; print(paramiko.__path__[0])"));
    const task = { ssh_in_worker: { port: servers.ports.ssh, command: box.path("over") } };
    const run = await box.reconcile([task], { env: { PYTHONPATH: library } });
    const watchdogs = await watchBothWays(watch, ["--stall-after", "1s", "--abort-after", "2s"]);
    for (const watchdog of watchdogs) await watchdog.reaches("reconcile_stalled", { reason: "worker_network" }, 1);
    await sleep(4000);
    box.write("over", "");
    await run.succeeds();
    expect(watchdogs.flatMap((watchdog) => watchdog.events("abort"))).toEqual([]);
  });
});
