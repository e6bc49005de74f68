import { statSync } from "node:fs";
import { expect } from "vitest";
import { expectLeftAlone, it, release } from "../support/fixtures.ts";
import { MAY_BE_OWN, payloadsIn } from "../support/modules.ts";
import { startStandIns } from "../support/stand-ins.ts";
import { signal, until } from "../support/wait.ts";

it("tells the hung from the working when 300 twins end together", async ({ box, watchWith }) => {
  const runs = await startStandIns(box, 300);
  // A watchdog that saw a module before it unpacked would know that it has no result, and not need its directory.
  const hasZip = (name) => statSync(`${box.tmp}/${name}/ansible_k8s_payload.zip`, { throwIfNoEntry: false })?.size > 0;
  await until("all to have unpacked", () => payloadsIn(box.tmp).filter(hasZip).length === runs.length);
  // With no stack, each module may own any of the 300 directories.
  const watchdog = await watchWith("off", ["--interval", "1s"]);
  const [working, ...others] = await watchdog.until("all to be read", async () => {
    const pids = (await watchdog.modules()).filter(({ reason }) => MAY_BE_OWN.test(reason)).map(({ pid }) => pid);
    return pids.length === runs.length && pids;
  });
  const hung = others.splice(0, 3);
  for (const pid of hung) signal(pid, "SIGUSR2");
  for (const pid of others) release(pid);
  await watchdog.until("the others to end", () => runs.filter((run) => run.exit !== undefined).length >= others.length);
  await expectLeftAlone(watchdog, { pid: working, state: "working" });
  release(working);
  for (const run of runs) await run.succeeds();
  await watchdog.reaches("reconciles_total", { outcome: "successful" }, runs.length);
  expect(new Set(watchdog.events("hang").map(({ pid }) => pid))).toEqual(new Set(hung));
  expect(watchdog.events("scan_error")).toEqual([]);
}, 600_000);
