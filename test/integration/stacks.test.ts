import { readFileSync } from "node:fs";
import { describe, expect } from "vitest";
import { it } from "../support/fixtures.ts";
import { named } from "../support/operator.ts";
import { REPO } from "../support/sandbox.ts";
import { command, inLookup, LOOKUPS, STALLS, stalledAs, waitingLine } from "../support/stalls.ts";

const STALL = ["--stall-after", "1s"];
const MODULE = "library/culprit.py";
const LOOKUP = "lookup_plugins/waits.py";
const DEADLOCK = `deadlock (${LOOKUPS.ANSIBLE_LOOKUP_PLUGINS}/waits.py:${waitingLine(LOOKUP, "deadlock")})`;

/** Which package holds a `library/` module depends on Ansible's version. */
const inModule = (name) =>
  new RegExp(`^${name} \\(ansible/(modules|legacy)/culprit\\.py:${waitingLine(MODULE, name)}\\)$`);

describe.concurrent("the line that waits [versions]", () => {
  it("is in the record of a hang in a finalizer, a leftover thread and an atexit handler", async ({ box, watch }) => {
    const watchdog = await watch();
    const culprits = { finalizer: "__del__", thread: "watch_pods", handler: "flush_reports" };
    await (await box.playbook(Object.keys(culprits).map((mode) => ({ culprit: { mode } })))).succeeds();
    await watchdog.until("three hangs", () => watchdog.events("hang").length === 3);
    for (const [index, name] of Object.values(culprits).entries()) {
      const { where, stack, proof } = watchdog.events("hang")[index];
      expect({ where, proof }).toEqual({ where: expect.stringMatching(inModule(name)), proof: "stack" });
      const frame = { function: name, file: expect.stringMatching(/culprit\.py$/), line: waitingLine(MODULE, name) };
      expect(stack.flatMap(({ frames }) => frames)).toContainEqual(frame);
      expect(JSON.stringify(stack)).not.toContain("_payload");
    }
  });

  it("is in the record, /status and ps of a deadlocked lookup", async ({ box, watch }) => {
    const watchdog = await watch(STALL);
    await inLookup(box, ["deadlock"]);
    const stall = await watchdog.record("stall", (record) => record.reason === "worker_lock");
    expect(stall.where).toBe(DEADLOCK);
    const functions = stall.stack[0].frames.map((frame) => frame.function);
    expect(functions.slice(0, 2)).toEqual(["deadlock", "run"]);
    expect((await stalledAs(watchdog, "worker_lock")).wait).toMatchObject({ where: DEADLOCK, stack: stall.stack });
    expect((await command(box, "ps", ...STALL)).stdout).toContain(DEADLOCK);
  });

  it("has a path that can be looked up in the module's collection", async ({ box, watch }) => {
    const watchdog = await watch(STALL);
    const file = "acme/tools/plugins/modules/culprit.py";
    box.write(`collections/ansible_collections/${file}`, readFileSync(`${REPO}test/fixtures/${MODULE}`));
    await box.playbook([{ "acme.tools.culprit": { mode: "mid_work" } }]);
    const { where } = await watchdog.record("stall", (record) => record.reason === "module_lock");
    expect(where).toBe(`take_lease (${file}:${waitingLine(MODULE, "take_lease")})`);
  });
});

describe.concurrent("the line that waits", () => {
  it("is the playbook's own when it has no worker", async ({ box, watch }) => {
    await STALLS.no_worker(box);
    const watchdog = await watch(STALL);
    const stall = await watchdog.record("stall");
    expect(stall.where).toMatch(/^\w+ \(ansible\/plugins\/inventory\/script\.py:\d+\)$/);
    expect(stall.nextStep).toMatch(/inventory/);
  });

  it("is shown by ps with no sidecar, and with the whole stack for one resource", async ({ box, watch }) => {
    await box.reconcile([{ culprit: { mode: "mid_work" } }]);
    await inLookup(box, ["deadlock"], named("other"));
    const watchdog = await watch([...STALL, "--stacks", "off"]);
    await stalledAs(watchdog, "worker_lock");
    const stall = await watchdog.record("stall", (record) => record.reason === "module_lock");
    expect([stall.where, stall.stack]).toEqual([undefined, undefined]);
    await watchdog.stop();

    const all = (await command(box, "ps", ...STALL)).stdout;
    expect(all).toContain("take_lease (");
    expect(all).toContain(DEADLOCK);
    expect(all).not.toContain("mid_work (");
    const one = (await command(box, "ps", "awx/prod/demo", ...STALL)).stdout;
    expect(one).toMatch(/take_lease \(.*\n.*mid_work \(.*culprit\.py:\d+\)\n/);
    expect(one).not.toMatch(/_ansiballz_main|runpy/);
    expect((await command(box, "ps")).stdout).toMatch(/module culprit: running$/m);
    expect(one).not.toContain("prod/other");
    const off = (await command(box, "ps", ...STALL, "--stacks", "off")).stdout;
    expect(off).toContain("module_lock");
    expect(off).not.toContain("take_lease");
  });
});
