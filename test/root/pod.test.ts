import { readdirSync, symlinkSync } from "node:fs";
import { describe, expect } from "vitest";
import { it } from "../support/pod.ts";
import { execute, GRACE_MS } from "../support/watchdog.ts";

describe.concurrent("as 1001:0 with no capabilities and a /tmp of its own", () => {
  it("cures a module, and reads the task and outcome from the operator's /tmp", async ({ pod }) => {
    const watchdog = await pod.watch();
    await (await pod.box.reconcile(pod.box.scenario("hang_del").tasks)).succeeds();
    await watchdog.reaches("reconciles_total", { kind: "AWX", outcome: "successful" }, 1);
    expect(watchdog.events("hang")).toMatchObject([
      { resource: { name: "demo" }, task: { name: "Run hang_del" }, proof: "stack" },
    ]);
    await watchdog.reaches("kills_total", {}, 1);
  });

  it.for([
    ["in the operator's /tmp", () => ({})],
    [
      "behind an absolute link, which means another place in its own root",
      (box) => {
        box.mkdir("tmp/real");
        symlinkSync("/tmp/real", `${box.tmp}/link`);
        return { TMPDIR: "/tmp/link" };
      },
    ],
  ])("spares a working module whose directory is %s", async ([, environment], { pod }) => {
    const module = pod.box.scenario("work_lock", { environment: environment(pod.box) });
    const run = await pod.box.reconcile(module.tasks);
    const pid = await module.pid();
    expect(readdirSync(pod.box.tmp, { recursive: true }).join()).toContain("_payload_");
    // A watchdog that starts late has only the directory to go by.
    const watchdog = await pod.watch("1001:0", ["--stacks", "off"]);
    await watchdog.verdict(/may be its payload directory|has written no result/);
    await watchdog.scansFor(3 * GRACE_MS);
    expect(await pod.kill(pid, "USR1")).toBe(true);
    await run.succeeds();
  });

  it("tells moving bytes from an idle connection", async ({ pod }) => {
    const watchdog = await pod.watch("1001:0", ["--restless-grace-period", "2s"]);
    const peer = await pod.box.peer();
    const [idle, busy] = ["hang_keepalive", "late_upload"].map((mode) => pod.box.scenario(mode, { peer }));
    const run = await pod.box.reconcile([...idle.tasks, ...busy.tasks]);
    const pid = await busy.pid();
    await watchdog.verdict(/bytes move/);
    await watchdog.scansFor(4000);
    expect(await pod.kill(pid, "USR1")).toBe(true);
    await run.succeeds();
    expect(watchdog.events("hang")).toMatchObject([{ pid: await idle.pid(), kind: "restless" }]);
  });

  it("passes doctor, though a proxy runs as another user, and counts what PID 1 adopts", async ({ pod }) => {
    const { enter } = pod.box;
    pod.box.enter = (argv) => pod.container("65532:65532", argv);
    await pod.box.spawn(["sleep", "3600"]);
    pod.box.enter = enter;
    await pod.box.spawn(["sh", "-c", "(sleep 3600 &); exec sleep 3600"]);
    const watchdog = await pod.watch();
    await watchdog.reaches("orphan_processes", {}, 1);
    await watchdog.reaches("visible_processes", {}, 3);
    await watchdog.reaches("can_inspect", {}, 1);
    expect(await pod.exec("1001:0", ["doctor"])).toMatchObject({ status: 0 });
  });
});

describe.concurrent("when it cannot see or signal", () => {
  it.for([
    ["1001:1001", "Set runAsGroup: 0 in"],
    ["1002:0", "Set runAsUser: 1001 in"],
    ["65532:65532", "Set runAsUser: 1001 and runAsGroup: 0 in"],
  ])("as %s it says so once with the fix, ends nothing and keeps running", async ([user, fix], { pod }) => {
    const module = pod.box.scenario("hang_del");
    const run = await pod.box.reconcile(module.tasks);
    await module.pid();
    const watchdog = await pod.watch(user, ["--abort-after", "100ms", "--abort-reason", "no_worker,other"]);
    await (await pod.box.reconcile([{ debug: {} }])).succeeds();
    await watchdog.scansFor(3 * GRACE_MS);
    expect(run.exit).toBeUndefined();
    expect(watchdog.records.slice(1)).toMatchObject([{ event: "blind", fix: expect.stringContaining(fix) }]);
    await watchdog.reaches("can_inspect", {}, 0);
    expect(await watchdog.get("/healthz")).toBe("ok");
    expect(await pod.exec(user, ["doctor"])).toMatchObject({ status: 1, stdout: expect.stringContaining(fix) });
    expect(await pod.exec(user, ["ps"])).toMatchObject({ status: 0, stdout: expect.stringContaining(fix) });
  });

  it("does not take a process that has gone for one that it can read", async ({ pod }) => {
    await pod.box.spawn(["sh", "-c", "while :; do sleep 0.3; done"]);
    const watchdog = await pod.watch("1001:1001");
    await watchdog.record("blind", (record) => record.problem === "denied");
    const { length } = watchdog.records;
    await watchdog.scansFor(3 * GRACE_MS);
    expect(watchdog.records.slice(length)).toEqual([]);
    await watchdog.reaches("can_inspect", {}, 0);
  });

  it("alone in a shared namespace, it says that the operator is down until the operator shows", async ({ pod }) => {
    const watchdog = await pod.watch();
    expect((await watchdog.record("blind")).fix).toContain("kubectl describe pod");
    await watchdog.reaches("visible_processes", {}, 0);
    await watchdog.reaches("can_inspect", {}, 0);
    const doctor = await pod.exec("1001:0", ["doctor"]);
    expect(doctor).toMatchObject({ status: 1, stdout: expect.stringContaining("the operator is down") });
    expect(watchdog.output + doctor.stdout).not.toContain("shareProcessNamespace");
    await pod.box.spawn(["sleep", "3600"]);
    await watchdog.reaches("can_inspect", {}, 1);
  });

  it("as PID 1 of a namespace of its own, it names shareProcessNamespace", async ({ pod }) => {
    const doctor = await execute(pod.inside(["unshare", "--pid", "--fork", "--mount-proc", ...pod.cli, "doctor"]));
    expect(doctor).toMatchObject({ status: 1, stdout: expect.stringContaining("shareProcessNamespace: true") });
  });

  it("never advises the uid of a proxy while the operator is down", async ({ pod }) => {
    const { enter } = pod.box;
    pod.box.enter = (argv) => pod.container("65532:65532", argv);
    await pod.box.spawn(["sleep", "3600"]);
    pod.box.enter = enter;
    const watchdog = await pod.watch();
    await watchdog.record("blind");
    const { stdout } = await pod.exec("1001:0", ["doctor"]);
    expect(stdout).toContain("sees no operator");
    expect(watchdog.output + stdout).not.toMatch(/65532|shareProcessNamespace/);
  });

  it("refuses a /proc whose pids are not those of its own namespace", async ({ pod }) => {
    const doctor = await execute(pod.inside(["unshare", "--pid", "--fork", ...pod.cli, "doctor"]));
    expect(doctor).toMatchObject({ status: 1, stdout: expect.stringContaining("another PID namespace") });
  });
});

it("listens on IPv4 and IPv6 by default, and keeps /status to loopback", async ({ pod }) => {
  // A network namespace of its own, in which a second address on lo stands for the pod's.
  const script = `
    ip link set lo up && ip address add 10.244.0.2/32 dev lo
    "$@" >/dev/null &
    until curl -s 127.0.0.1:9742/healthz >/dev/null; do sleep 0.1; done
    for url in 127.0.0.1:9742/status [::1]:9742/status 10.244.0.2:9742/metrics 10.244.0.2:9742/status; do
      curl -sg -o /dev/null -w '%{http_code} ' -H 'X-Forwarded-For: 127.0.0.1' "$url"
    done
    # A mesh's proxy forwards its clients from this address.
    for path in metrics status; do curl -s -o /dev/null -w '%{http_code} ' --interface 127.0.0.6 10.244.0.2:9742/$path; done
    kill $!`;
  const { stdout, stderr } = await execute(pod.inside(["unshare", "--net", "sh", "-ec", script, "sh", ...pod.cli]));
  expect(stdout, `needs ip and curl: ${stderr}`).toBe("200 200 200 403 200 403 ");
});
