import { existsSync } from "node:fs";
import { describe, expect } from "vitest";
import { it } from "../support/fixtures.ts";
import { about, named } from "../support/operator.ts";
import { STALLS, stalledAs, startPeer } from "../support/stalls.ts";
import { until } from "../support/wait.ts";

const STALL = ["--stall-after", "2s"];

const stall = (watchdog, reason, matches = () => true) =>
  watchdog.record("stall", (record) => record.reason === reason && matches(record));

describe.concurrent("a module with an open connection", () => {
  it("is said to poll if it sleeps between answers, and not if it lacks one [versions]", async ({ box, watch }) => {
    const watchdog = await watch(STALL);
    const port = await box.peer();
    for (const mode of ["polls", "watches", "ignored"]) await box.reconcile([{ poller: { mode, port } }], named(mode));
    const waitOf = async (name) =>
      (await stalledAs(watchdog, "module_network", (run) => about(name)(run) && run.wait.connection === "silent")).wait;
    const polling = await waitOf("polls");
    expect(polling.summary).toMatch(new RegExp(`polls for something that is not ready.*127.0.0.1:${port}`));
    expect(polling.nextStep).not.toMatch(/other end/);
    for (const mode of ["watches", "ignored"]) {
      const { summary, nextStep } = await waitOf(mode);
      expect(`${summary}. ${nextStep}`, mode).toMatch(/^(?!.*polls).*other end is still working/);
    }
  });
});

describe.concurrent("a prompt", () => {
  it("for the vault's password is no deadlock, and is not aborted as one [versions]", async ({ box, watch }) => {
    const run = await box.reconcile([{ debug: {} }], { args: ["--cmdline=--ask-vault-pass"] });
    await stalledAs(await watch(STALL), "prompt");
    const watchdog = await watch([...STALL, "--abort-after", "1s"]);
    expect(await watchdog.record("stall")).toMatchObject({ reason: "prompt", msg: expect.stringMatching(/terminal/) });
    await watchdog.scansFor(2000);
    expect([run.exit, watchdog.events("abort")]).toEqual([undefined, []]);
  });

  it("of a pause is named, and a pause with a time limit is no prompt [versions]", async ({ box, watch }) => {
    await STALLS.prompt(box, named("asks"));
    const timed = await box.reconcile([{ pause: { seconds: 3600, prompt: "Go on?" } }], named("timed"));
    const first = await watch(STALL);
    await stall(first, "prompt", about("asks"));
    await first.until("the time limit", () => timed.output().includes("Go on?"));
    const watchdog = await watch(STALL);
    expect(await watchdog.record("stall", about("timed"))).toMatchObject({ reason: "other" });
    expect(first.events("stall").filter(about("timed"))).not.toContainEqual(
      expect.objectContaining({ reason: "prompt" }),
    );
  });

  it.for([
    ["is named though its program has a connection, as ssh has", "tty.read(1)", "prompt"],
    ["is not inferred from an open terminal, while the program reads a connection", "peer.recv(1)", "other"],
  ])("%s", async ([, read, reason], { box, watch }) => {
    const inventory = box.write(
      "inventory.py",
      `#!/usr/bin/env python3
import socket
tty, peer = open("/dev/tty"), socket.create_connection(("127.0.0.1", ${await startPeer(box, "silent")}))
open("${box.path("reads")}", "w")
${read}`,
      0o755,
    );
    await box.reconcile([{ debug: {} }], { env: { ANSIBLE_INVENTORY: inventory } });
    await until("the read", () => existsSync(box.path("reads")));
    expect(await (await watch(STALL)).record("stall")).toMatchObject({ reason });
  });
});

it("a runner whose child is busy is starting, with the child's line", async ({ box, watchWith }) => {
  const watchdog = await watchWith("on", STALL);
  const run = await STALLS.starting(box);
  const { wait } = await stalledAs(watchdog, "starting", ({ wait }) => /^compute \(.*sitecustomize/.test(wait.where));
  expect(wait.pid).not.toBe(run.pid);
  await stalledAs(watchdog, "starting", ({ wait }) => /no playbook is running.* uses CPU/.test(wait.summary));
});
