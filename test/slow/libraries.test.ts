import { statSync } from "node:fs";
import { describe, expect } from "vitest";
import { expectSeen, it, STACKS } from "../support/fixtures.ts";
import { withLibraries } from "../support/keywords.ts";
import { startServers } from "../support/servers.ts";
import { readIfThere, until } from "../support/wait.ts";

const GRACE_MS = 1500;

const RESTLESS_MS = 3000;

const TIMERS = ["--grace-period", `${GRACE_MS}ms`, "--restless-grace-period", `${RESTLESS_MS}ms`];

/** The headers of the answer may come in the same clock tick as the request left, and then do not count as an answer. */
const EITHER = expect.stringMatching(/^(still|restless)$/);

const HANGS = {
  "a thread that reads a silent gRPC stream": { mode: "grpc_stream", kind: "restless", where: /grpc\/\w+\.py:\d+/ },
  "a thread that waits for a paramiko command": { mode: "paramiko_command", kind: "restless", where: /paramiko\// },
  "a boto3 upload whose source never ends": { mode: "boto3_upload", kind: EITHER, where: /s3transfer\/upload\.py/ },
  "a silent Kubernetes watch": { mode: "kubernetes_watch", kind: EITHER, where: /urllib3\/response\.py/ },
  "the Kubernetes client's pool, joined at exit": { mode: "kubernetes_request", kind: EITHER, where: /api_client/ },
};

// Only the matrix has Python 3.6. Later versions do not hang there.
const { MODULE_PYTHON } = process.env;
const IN_DEL = { mode: "kubernetes_10", kind: "still", where: /^__del__ /, keywords: { vars: {} } };

/** Runs the clients module once for each case, side by side, and checks that its own result arrived. */
async function play(box, ports, stream, cases) {
  const lists = cases.map(({ mode, keywords = withLibraries() }) => {
    const mark = box.path(`${mode}.mark`);
    const task = {
      clients: { mode, stream, mark, ports },
      register: "out",
      environment: { TMPDIR: box.mkdir(mode) },
      ...keywords,
    };
    return [task, { assert: { that: [`out.token == '${mark}'`, "out is changed"] } }];
  });
  return box.sideBySide(lists);
}

async function expectAllCured(box, watchdog, cases) {
  await (await play(box, (await startServers(box)).ports, "silent", cases)).succeeds();
  await watchdog.reaches("kills_total", {}, cases.length);
  for (const { mode, kind, where } of cases) {
    const mark = box.path(`${mode}.mark.pid`);
    const hang = await watchdog.record("hang", ({ pid }) => pid === Number(readIfThere(mark)));
    expect(hang, mode).toMatchObject({ module: "clients", kind });
    expect(hang.time - statSync(mark).mtimeMs, mode).toBeGreaterThanOrEqual(
      hang.kind === "still" ? GRACE_MS : RESTLESS_MS,
    );
    const evidence = watchdog.stacks === "on" ? ["stack", expect.stringMatching(where)] : ["directory", undefined];
    expect([hang.proof, hang.where], mode).toEqual(evidence);
  }
}

describe.concurrent.for(STACKS)("with stacks %s, a module is cured that hangs", (stacks) => {
  it("in a real client library", async ({ box, watchWith }) =>
    expectAllCured(box, await watchWith(stacks, TIMERS), Object.values(HANGS)));

  if (MODULE_PYTHON?.endsWith("3.6")) {
    it("on a pool joined in __del__, as in the kubernetes 10 client [versions]", async ({ box, watchWith }) =>
      expectAllCured(box, await watchWith(stacks, TIMERS), [IN_DEL]));
  }
});

it.concurrent("a module is spared while a real library's stream trickles in after the result", async ({
  box,
  watchBoth,
}) => {
  const watchdogs = await watchBoth(TIMERS);
  const { ports, ticks } = await startServers(box);
  const modes = ["grpc_stream", "paramiko_command", "boto3_download", "kubernetes_watch"];
  const run = await play(
    box,
    ports,
    "ticks",
    modes.map((mode) => ({ mode })),
  );
  const seeFinished = async (mode) => {
    const pid = Number(await until(mode, () => readIfThere(box.path(`${mode}.mark.pid`)), { context: run.output }));
    await expectSeen(watchdogs, { pid, state: "finished" });
  };
  await Promise.all(modes.map(seeFinished));
  await run.succeeds();
  expect(watchdogs.flatMap((watchdog) => watchdog.events("hang"))).toEqual([]);
  expect(modes.map((mode) => readIfThere(box.path(`${mode}.mark.done`)))).toEqual(modes.map(() => String(ticks)));
});
