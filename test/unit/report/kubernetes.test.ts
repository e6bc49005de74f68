import { afterEach, beforeEach, describe, expect, it, vi } from "vitest";
import { ACCOUNT_DIR } from "../../../src/linux/service-account.ts";
import {
  BURST,
  createKubeEventsSink,
  MAX_REMEMBERED,
  MAX_WAITING,
  REFILL_MS,
  REPEAT_GAP_MS,
} from "../../../src/report/kubernetes/sink.ts";

const resource = { group: "awx.ansible.com", version: "v1beta1", kind: "AWX", namespace: "prod", name: "demo" };
const task = { name: "Log in with hunter2", action: "k8s", path: "/opt/roles/main.yml:12" };
const run = { resource, uid: "uid-1", job: "42", task };
const cure = {
  event: "hang_outcome",
  by: "sidecar",
  outcome: "killed",
  module: "k8s",
  pid: 7,
  phase: "finalization",
  ...run,
};
const stall = { event: "stall", reason: "worker_lock", pid: 7, quietSeconds: 300, ...run };
const failure = { event: "run_failed", outcome: "failed", runSeconds: 3, ...run };
const hit = { ...run, memoryBytes: 1, peakMemoryBytes: 2 };
const cureOf = (changes) => ({ ...cure, resource: { ...resource, ...changes } });
const rejection = (code) => () => Promise.reject(Object.assign(new Error("quotes token-1"), { code }));
const status =
  (status, body = "{}") =>
  async () => ({ status, body });

function start({ env = { KUBERNETES_SERVICE_HOST: "10.0.0.1", KUBERNETES_SERVICE_PORT: "6443" }, ...changes } = {}) {
  const world = {
    files: { token: "token-1\n", "ca.crt": "ca-1" },
    answer: status(201),
    requests: [],
    emitted: [],
    ...changes,
  };
  const host = {
    monotonicMs: () => performance.now(),
    wallMs: () => Date.now(),
    timer(callback) {
      let timeout = 0;
      const clear = () => clearTimeout(timeout);
      const set = (ms) => {
        clear();
        timeout = setTimeout(callback, ms);
      };
      return { set, clear };
    },
    withFile(path, use) {
      const content = Buffer.from(world.files[path.replace(`${ACCOUNT_DIR}/`, "")]);
      return use({ size: content.length, read: (at, length) => content.subarray(at, at + length) });
    },
    request(request) {
      world.requests.push({ ...request, body: JSON.parse(request.body) });
      return world.answer(request);
    },
  };
  const sink = createKubeEventsSink(host, env, (event) => {
    world.emitted.push(event);
    sink(event);
  });
  return Object.assign(world, {
    sink,
    /** Hands over the events, and lets all the time pass that they need. */
    async post(...events) {
      for (const event of events) sink(event);
      await vi.runAllTimersAsync();
    },
    outcomes: () => world.emitted.flatMap(({ outcome }) => outcome ?? []),
    complaints: () => world.emitted.filter(({ event }) => event === "kube_events_failed"),
  });
}

beforeEach(() => vi.useFakeTimers({ now: new Date("2030-01-02T03:04:05.678Z") }));
afterEach(() => vi.useRealTimers());

describe("what is posted", () => {
  it("is a core Event on the custom resource, with the task's line and the Python line", async () => {
    const kube = start();
    await kube.post({ ...cure, where: "__del__ (api_client.py:78)" });
    expect(kube.requests).toMatchObject([
      {
        hostname: "10.0.0.1",
        port: 6443,
        ca: "ca-1",
        method: "POST",
        path: "/api/v1/namespaces/prod/events",
        headers: { authorization: "Bearer token-1", "content-type": "application/json" },
        body: {
          metadata: { namespace: "prod", name: expect.stringMatching(/^demo\.[0-9a-f]+$/) },
          involvedObject: {
            apiVersion: "awx.ansible.com/v1beta1",
            kind: "AWX",
            namespace: "prod",
            name: "demo",
            uid: "uid-1",
          },
          message: expect.stringMatching(/^Ended .*k8s.*__del__ \(api_client\.py:78\).*main\.yml:12/),
          count: 1,
          firstTimestamp: "2030-01-02T03:04:05Z",
          lastTimestamp: "2030-01-02T03:04:05Z",
          source: { component: "ansible-watchdog" },
        },
      },
    ]);
    expect(kube.emitted).toEqual([{ event: "kube_event", outcome: "sent" }]);
  });

  it.each([
    ["Normal", "ModuleHangCured", cure],
    ["Warning", "ModuleHangNotCured", { ...cure, outcome: "dry_run" }],
    ["Warning", "ReconcileStalled", stall],
    ["Normal", "ReconcileStallOver", { event: "stall_over", ...run }],
    ["Normal", "ReconcileStallOver", { event: "stall_over", ...run, outcome: "successful" }],
    ["Warning", "ReconcileFailedAfterStall", { event: "stall_over", ...run, outcome: "failed" }],
    ["Warning", "ReconcileFailedAfterStall", { event: "stall_over", ...run, taskFailed: true }],
    ["Warning", "ModuleKilled", { ...cure, by: "command", forced: true }],
    ["Warning", "ReconcileAborted", { ...stall, event: "abort", dryRun: false }],
    ["Warning", "ReconcileFailing", { ...failure, consecutiveFailures: 3 }],
    ["Warning", "ReconcileLooping", { event: "looping", resource, uid: "uid-1", runs: 10, changedTasks: [task] }],
    ["Warning", "OutOfMemory", { ...failure, cause: "oom_kill" }],
    ["Warning", "ReconcileInterrupted", { ...failure, outcome: "interrupted", cause: "runner_killed" }],
    ["Warning", "ReconcileInterrupted", { event: "operator_died", pid: 2, runs: [hit] }],
  ])("includes a %s %s, which never holds the task's name", async (type, reason, event) => {
    const kube = start();
    await kube.post(event);
    expect(kube.requests).toMatchObject([{ body: { type, reason, involvedObject: { uid: "uid-1" } } }]);
    expect(kube.requests[0].body.message).toContain(task.path);
    expect(JSON.stringify(kube.requests)).not.toContain("hunter2");
  });

  it.each([
    ["a healthy run", { event: "run_ended", outcome: "successful", runSeconds: 3, ...run }],
    ["the end of a stall that was aborted", { event: "stall_over", ...run, outcome: "aborted" }],
    ["two failures", { ...failure, consecutiveFailures: 2 }],
    ["an abort in dry run", { ...stall, event: "abort", dryRun: true }],
    ["a module that ended by itself", { ...cure, outcome: "gone" }],
    ["a run with no resource", { ...cure, resource: undefined }],
    ["an OOM kill, which the failure of its run reports", { event: "oom_kill", kills: 1, runs: [hit] }],
  ])("leaves out %s", async (_, event) => {
    const kube = start();
    await kube.post(event);
    expect([kube.requests, kube.emitted]).toEqual([[], []]);
  });

  it("tells of an OOM kill in a failure streak under both reasons", async () => {
    const kube = start();
    await kube.post({ ...failure, cause: "oom_kill", consecutiveFailures: 3 });
    expect(kube.requests.map(({ body }) => body.reason)).toEqual(["OutOfMemory", "ReconcileFailing"]);
  });

  it("goes to the namespace default for a cluster-scoped resource, under a valid name", async () => {
    const kube = start();
    await kube.post(cureOf({ group: "", version: "v1", kind: "Node", namespace: "", name: `A:b.${"c".repeat(249)}` }));
    const [{ path, body }] = kube.requests;
    expect(path).toBe("/api/v1/namespaces/default/events");
    expect(body.metadata.name).toMatch(/^a-b-c{1,200}\.[0-9a-f]+$/);
    expect(body.involvedObject).toMatchObject({ apiVersion: "v1" });
    expect(body.involvedObject).not.toHaveProperty("namespace");
  });

  it("keeps an odd namespace in its place in the path, and a message within 1 KiB", async () => {
    const kube = start();
    await kube.post({ ...cureOf({ namespace: "a/b?c" }), where: "é".repeat(2000) });
    expect(kube.requests[0].path).toBe("/api/v1/namespaces/a%2Fb%3Fc/events");
    expect(kube.requests[0].body.message).toMatch(/é\.\.\.$/);
    expect(Buffer.byteLength(kube.requests[0].body.message)).toBeLessThanOrEqual(1024);
  });

  it.each(["fd00::1", "[fd00::1]"])("reaches the IPv6 service host %s", async (KUBERNETES_SERVICE_HOST) => {
    const kube = start({ env: { KUBERNETES_SERVICE_HOST } });
    await kube.post(cure);
    expect(kube.requests).toMatchObject([{ hostname: "fd00::1", port: 443 }]);
  });
});

describe("repeats and floods", () => {
  it("folds repeats into one Event, which is updated at most twice a minute", async () => {
    const kube = start();
    for (let second = 0; second < 65; second++) {
      kube.sink(cure);
      await vi.advanceTimersByTimeAsync(1000);
    }
    await kube.post();
    const [first, ...updates] = kube.requests;
    expect(updates).toHaveLength(Math.ceil(65_000 / REPEAT_GAP_MS));
    expect(updates.at(-1)).toMatchObject({
      method: "PATCH",
      path: `${first.path}/${first.body.metadata.name}`,
      headers: { "content-type": "application/merge-patch+json" },
      body: { count: 65, lastTimestamp: "2030-01-02T03:05:09Z" },
    });
  });

  it("keeps apart other modules, reasons and resources, and a resource that was made anew", async () => {
    const kube = start();
    const others = [
      { ...cure, module: "helm" },
      { ...cure, uid: "uid-2" },
      cureOf({ name: "b" }),
      cureOf({ namespace: "b" }),
    ];
    await kube.post(cure, ...others, stall, { ...stall, reason: "other" });
    expect(new Set(kube.requests.map(({ body }) => body.metadata.name)).size).toBe(7);
  });

  it("lets no repeat that waits hold up a new Event", async () => {
    const kube = start();
    await kube.post(cure);
    kube.sink(cure);
    await vi.advanceTimersByTimeAsync(10);
    kube.sink(stall);
    await vi.advanceTimersByTimeAsync(10);
    expect(kube.requests.map(({ body }) => body.reason)).toEqual(["ModuleHangCured", "ReconcileStalled"]);
  });

  it.each([
    ["has expired", 404],
    ["may not be patched", 403],
  ])("creates the Event anew if it %s", async (_, code) => {
    const kube = start({ answer: ({ method }) => status(method === "PATCH" ? code : 201)() });
    await kube.post(cure);
    await kube.post(cure);
    expect(kube.requests.map(({ method, body }) => `${method} ${body.count}`)).toEqual(["POST 1", "PATCH 2", "POST 2"]);
    expect([kube.outcomes(), kube.complaints()]).toEqual([["sent", "sent"], []]);
  });

  it("sends a burst, then goes slowly, and counts what has no room", async () => {
    const kube = start();
    for (let index = 0; index < MAX_WAITING + 7; index++) kube.sink(cureOf({ name: `r${index}` }));
    expect(kube.outcomes()).toEqual(Array(7).fill("dropped"));
    await vi.advanceTimersByTimeAsync(REFILL_MS / 2);
    expect(kube.requests).toHaveLength(BURST);
    await vi.advanceTimersByTimeAsync(10 * REFILL_MS);
    expect(kube.requests).toHaveLength(BURST + 10);
    await kube.post();
    expect(kube.requests).toHaveLength(MAX_WAITING);
  });

  it("forgets the Event that was repeated longest ago", async () => {
    const kube = start();
    for (let index = 0; index <= MAX_REMEMBERED; index++) await kube.post(cureOf({ name: `r${index}` }));
    await kube.post(cureOf({ name: "r1" }));
    await kube.post(cureOf({ name: "r0" }));
    expect(kube.requests.slice(-2).map(({ method }) => method)).toEqual(["PATCH", "POST"]);
  });

  it("does no I/O while it takes an event, and has one request out at a time", async () => {
    const kube = start({ answer: () => new Promise(() => {}) });
    kube.sink(cure);
    expect(kube.requests).toEqual([]);
    await kube.post(stall);
    await kube.post(cureOf({ name: "other" }));
    expect(kube.requests).toHaveLength(1);
  });
});

describe("when it cannot post", () => {
  it.each([
    ["no_server", /KUBERNETES_SERVICE_HOST/, { env: {} }],
    ["no_server", /_PORT/, { env: { KUBERNETES_SERVICE_HOST: "a", KUBERNETES_SERVICE_PORT: "tcp://a" } }],
    ["no_token", /automountServiceAccountToken/, { files: {} }],
    ["no_token", /token/, { files: { token: "token-1\nX: y", "ca.crt": "ca-1" } }],
    ["no_ca", /ca\.crt/, { files: { token: "token-1", "ca.crt": "\n" } }],
    ["ECONNREFUSED", /NetworkPolicy/, { answer: rejection("ECONNREFUSED") }],
    ["ERR_TLS_CERT_ALTNAME_INVALID", /ca\.crt/, { answer: rejection("ERR_TLS_CERT_ALTNAME_INVALID") }],
    ["HTTP 401", /token/, { answer: status(401) }],
    ["HTTP 403", /"create" and "patch" on "events" in namespace prod/, { answer: status(403, "token-1") }],
    ["HTTP 403", /admission/, { answer: status(403, 'admission webhook \\"x\\" denied the request') }],
    ["HTTP 422", /refused/, { answer: status(422) }],
    ["HTTP 429", /overloaded/, { answer: status(429) }],
    ["HTTP 503", /failing/, { answer: status(503) }],
  ])("tells %s once with the fix %s, counts each, and shows no token", async (error, fix, world) => {
    const kube = start(world);
    await kube.post(cure, stall);
    expect(kube.complaints()).toEqual([{ event: "kube_events_failed", error, fix: expect.stringMatching(fix) }]);
    expect(kube.outcomes()).toEqual(["failed", "failed"]);
    expect(JSON.stringify(kube.emitted)).not.toContain("token-1");
  });

  it("tells a cause again after it has worked, and makes up the count", async () => {
    const kube = start();
    for (const code of [503, 503, 201, 503]) {
      kube.answer = status(code);
      await kube.post(cure);
    }
    expect(kube.complaints()).toHaveLength(2);
    expect(kube.requests[2]).toMatchObject({ method: "POST", body: { count: 3 } });
  });

  it("tells once of a namespace that refuses, while another works", async () => {
    const kube = start({ answer: ({ path }) => status(path.includes("/prod/") ? 403 : 201)() });
    await kube.post(cure, cureOf({ namespace: "test" }), stall);
    expect(kube.outcomes()).toEqual(["failed", "sent", "failed"]);
    expect(kube.complaints()).toHaveLength(1);
  });

  it.each([
    [403, '{"details":{"causes":[{"reason":"NamespaceTerminating"}]}}'],
    [404, "{}"],
  ])("gives no advice for a namespace that is being deleted (%i)", async (code, body) => {
    const kube = start({ answer: status(code, body) });
    await kube.post(cure);
    expect(kube.emitted).toEqual([{ event: "kube_event", outcome: "dropped" }]);
  });
});
