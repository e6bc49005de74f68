import { readdirSync, statSync } from "node:fs";
import { expect } from "vitest";
import { expectLeftAlone, release } from "./fixtures.ts";
import { readIfThere, until } from "./wait.ts";
import { GRACE_MS } from "./watchdog.ts";

export const MAY_BE_OWN = /ansible_\S+_payload_\w+ may be its payload directory/;

/** What the watchdogs show of a working module that has lost its directory. */
export const UNPROVEN = {
  state: "working",
  reason: { on: /its stack shows|written no result/, off: /written no result|not seen to write/ },
};

/** So that a module that passed for restless would be ended as soon as a still one. */
export const NO_PATIENCE = ["--restless-grace-period", `${GRACE_MS}ms`];

export const payloadsIn = (dir) => readdirSync(dir).filter((name) => name.includes("_payload_"));

/** Waits until the module has removed its payload directory from `tmp`, and sleeps on a lock. */
export const untilHung = (pid, tmp) =>
  until("the module to hang", () => payloadsIn(tmp).length === 0 && /futex/.test(readIfThere(`/proc/${pid}/wchan`)));

/** Starts one fixture module in a playbook of its own, and waits until it is in position. */
export async function start(box, mode = "work_lock", keywords = {}) {
  const module = box.scenario(mode, keywords);
  const run = await box.playbook(module.tasks);
  return { run, module, pid: await module.pid() };
}

/** Like `start`, as a reconcile of the operator. */
export async function reconcile(box, mode, keywords = {}, options = {}) {
  const module = box.scenario(mode, keywords);
  const run = await box.reconcile(module.tasks, options);
  return { run, module, pid: await module.pid() };
}

/**
 * Starts one playbook in which each case, `[name, mode, expected, keywords]`, has a host and a TMPDIR of its own.
 * Each comes back as `{ name, module, pid, ...expected }`.
 */
export async function startAll(box, table) {
  const modules = table.map(([, mode, , keywords = {}], index) => {
    const environment = { TMPDIR: box.mkdir(`tmp-${index}`), ...keywords.environment };
    return box.scenario(mode, { name: table[index][0], ...keywords, environment });
  });
  const run = await box.sideBySide(modules.map(({ tasks }) => tasks));
  const cases = table.map(async ([name, , expected], index) => {
    const module = modules[index];
    return { name, module, pid: await module.pid(), ...expected };
  });
  return { run, cases: await Promise.all(cases) };
}

/** The playbook checks that each module's own result arrived. A case is `{ name, module, record }`. */
export async function expectCured(watchdog, run, cases, graceMs = GRACE_MS) {
  const all = [cases].flat();
  await watchdog.until("the playbook to end", () => run.exit !== undefined);
  await run.succeeds();
  await watchdog.reaches("kills_total", {}, all.length);
  await watchdog.until("the outcomes", () => watchdog.events("hang_outcome").length >= all.length);
  expect(watchdog.events("hang")).toHaveLength(all.length);
  for (const { name, module, record = {} } of all) {
    const pid = await module.pid();
    const hang = watchdog.events("hang").find((hang) => hang.pid === pid);
    expect(hang, name).toMatchObject({ action: "kill", ...record });
    // The module leaves its mark just before it prints its result.
    expect(hang.time - statSync(`${module.mark}.pid`).mtimeMs, name).toBeGreaterThanOrEqual(graceMs);
  }
}

/** The subjects, as in `expectLeftAlone`, are left alone, and their playbook succeeds once they are released. */
export async function expectSpared(watchdogs, run, subjects) {
  await expectLeftAlone(watchdogs, subjects);
  for (const { pid } of [subjects].flat()) release(pid);
  await run.succeeds();
}
