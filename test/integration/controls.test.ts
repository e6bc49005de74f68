import { execFileSync } from "node:child_process";
import { rmSync } from "node:fs";
import { describe, expect } from "vitest";
import { it } from "../support/fixtures.ts";
import { reconcile, startAll } from "../support/modules.ts";
import { isRunning } from "../support/wait.ts";
import { GRACE_MS } from "../support/watchdog.ts";

describe.concurrent("the user's controls", () => {
  it("follow --dry-run-file, and take an unclear value as dry run", async ({ box, watch }) => {
    const file = box.write("switch", "");
    const watchdog = await watch(["--dry-run-file", file]);
    await watchdog.reaches("dry_run", {}, 0);
    box.write("switch", '\uFEFF"True"\r\n');
    await watchdog.reaches("dry_run", {}, 1);
    const { run, pid } = await reconcile(box, "hang_thread");
    await watchdog.record("hang_outcome", ({ outcome }) => outcome === "dry_run");
    await watchdog.reaches("modules", { state: "hung" }, 1);
    await watchdog.reaches("kills_total", {}, 0);

    box.write("switch.new", "ture");
    execFileSync("mv", [`${file}.new`, file]);
    await watchdog.record("dry_run", (record) => /holds none of/.test(record.msg));
    execFileSync("sh", ["-c", 'mkfifo "$0.new" && mv "$0.new" "$0"', file]);
    await watchdog.record("dry_run", (record) => /cannot be read/.test(record.msg));
    await watchdog.scansFor(2 * GRACE_MS);
    expect(isRunning(pid)).toBe(true);

    rmSync(file);
    await run.succeeds();
    await watchdog.reaches("kills_total", {}, 1);
    await watchdog.reaches("hangs_total", {}, 1);
    // The signal has a record of its own.
    expect(watchdog.events("hang")).toMatchObject([
      { action: "dry_run", repeated: false },
      { action: "kill", repeated: true },
    ]);
  });

  it("leave alone what is outside --root-pid, async modules too", async ({ box, watch }) => {
    const bystander = await box.spawn(["sleep", "3600"]);
    const watchdog = await watch(["--root-pid", String(bystander.pid)]);
    const { cases } = await startAll(box, [
      ["plain", "hang_thread"],
      ["async", "hang_thread", {}, { async: 120, poll: 5 }],
    ]);
    await watchdog.scansFor(3 * GRACE_MS);
    expect(await watchdog.status()).toMatchObject({ runs: [], otherModules: [] });
    expect(cases.filter(({ pid }) => !isRunning(pid))).toEqual([]);
    // Nothing else kept them: one that has them in its scope ends both.
    await (await watch()).reaches("kills_total", {}, 2);
  });
});
