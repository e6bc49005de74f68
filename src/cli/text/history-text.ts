import type { Ending, Task } from "../../ansible/artifacts/types.ts";
import type { PastRun } from "../../ansible/history/past-runs.ts";
import type { Profile } from "../../ansible/history/task-profile.ts";
import { type Resource, resourceSelector } from "../../ansible/resource.ts";
import { seconds } from "../../linux/time.ts";
import { count, formatDuration, formatResource } from "../../report/messages/format.ts";
import { describeCause, describeRepeats } from "../../report/messages/records.ts";

// The data that `history --json` prints. The text output is rendered from the same data.

export interface RunHistory extends Pick<Ending, "cause" | "task" | "attempts" | "item" | "unreachableHosts"> {
  job: string;
  startedAt: string;
  runSeconds: number;
  outcome: Ending["outcome"] | "running";
  /** Only with --errors: why the run failed, in Ansible's words. */
  error?: string | undefined;
}

export interface ResourceHistory extends Partial<Profile> {
  resource: Resource;
  runs: RunHistory[];
}

export function viewRun({ job, startedMs, endedMs, ending, isRunning }: PastRun): RunHistory {
  const { cause, task, attempts, item, unreachableHosts } = ending;
  const outcome = isRunning ? "running" : ending.outcome;
  // A file's time can be beyond what a Date holds.
  const startedAt = new Date(startedMs).toJSON() ?? "";
  return {
    job,
    startedAt,
    runSeconds: seconds(endedMs - startedMs),
    outcome,
    cause,
    task,
    attempts,
    item,
    unreachableHosts,
  };
}

const RUNS_IN_OVERVIEW = 5;
const BAR_WIDTH = 20;

export const NO_HISTORY =
  "Found no artifacts of ansible-runner under ansible-operator/runner in /tmp or in the operator's TMPDIR.\n" +
  "An operator writes them at each reconcile, and loses them when its container restarts.\n" +
  "If the operator has reconciled since then, run `ansible-watchdog doctor` to check that its files can be read.";

/** The history's strings are already escaped for a terminal. */
export function renderAll(resources: ResourceHistory[]): string {
  const [first] = resources;
  if (!first) return `${NO_HISTORY}\n`;
  const example = `ansible-watchdog history ${resourceSelector(first.resource)}`;
  return paragraphs([
    ...resources.map((history) => renderRuns(history, RUNS_IN_OVERVIEW)),
    [`For all of a resource's runs and its slowest tasks, name it: ${example}`],
  ]);
}

export function renderSelected(resources: ResourceHistory[], nowMs: number): string {
  return paragraphs(
    resources.flatMap((history) => [
      renderRuns(history, history.runs.length),
      ...renderErrors(history.runs, nowMs),
      renderSlowest(history),
      renderChanged(history),
    ]),
  );
}

function renderRuns({ resource, runs }: ResourceHistory, limit: number): string[] {
  const title = formatResource(resource);
  if (runs.length === 0) return [`${title}: no run has started yet`];
  const outcomes = [...new Set(runs.map((run) => run.outcome))];
  const counts = outcomes.map((outcome) => `${runs.filter((run) => run.outcome === outcome).length} ${outcome}`);
  const rows = runs.slice(-limit).map((run) => [
    run.startedAt.slice(0, 19).replace("T", " "),
    run.job,
    // The artifacts of a run that was cut off end at its last event.
    (run.outcome === "interrupted" ? ">" : "") + formatSeconds(run.runSeconds),
    run.outcome,
    describeEnding(run),
  ]);
  return [
    `${title}: ${counts.join(", ")}${runs.length > limit ? `; showing the last ${limit}` : ""}`,
    ...table([["STARTED (UTC)", "JOB", "TOOK", "OUTCOME"], ...rows], [2]),
  ];
}

function describeEnding(run: RunHistory): string {
  const { task, cause, unreachableHosts } = run;
  const why = [cause && describeCause(cause, true), describeRepeats(run)].filter(Boolean).join("; ");
  const ending = [task && `at ${describeTask(task)}`, why].filter(Boolean).join(": ");
  return [ending, unreachableHosts && `unreachable: ${unreachableHosts.join(", ")}`].filter(Boolean).join("; ");
}

/** Each error once, under the last run that had it. */
function renderErrors(runs: readonly RunHistory[], nowMs: number): string[][] {
  return runs.flatMap((run) => {
    const same = runs.filter(({ error, task }) => error === run.error && task?.path === run.task?.path);
    if (run.error === undefined || run !== same.at(-1)) return [];
    const agoMs = nowMs - Date.parse(run.startedAt) - 1000 * run.runSeconds;
    const ago = agoMs >= 0 ? `, ${formatDuration(agoMs)} ago` : "";
    const earlier = same.length > 1 ? `, and in ${count(same.length - 1, "earlier run")}` : "";
    return [[`Error in job ${run.job}${ago}${earlier}`, ...run.error.split("\n").map((line) => `  | ${line}`)]];
  });
}

function renderSlowest({ slowestTasks: tasks = [] }: ResourceHistory): string[] {
  const longest = tasks[0]?.meanSeconds;
  if (longest === undefined) return [];
  const rows = tasks.map(({ task, meanSeconds, maxSeconds, runs, executions, hasOtherNames }) => [
    formatSeconds(meanSeconds),
    "█".repeat(Math.round((BAR_WIDTH * meanSeconds) / (longest || 1))) || "▏",
    formatSeconds(maxSeconds),
    String(runs),
    String(executions),
    hasOtherNames ? `${task.path}, under several names, such as "${task.name}"` : describeTask(task),
  ]);
  return ["Slowest tasks", ...table([["MEAN", "", "MAX", "RUNS", "COUNT", "TASK"], ...rows], [0, 2, 3, 4])];
}

function renderChanged({ runs, changedTasks = [], comparedJobs = [], slowestTasks }: ResourceHistory): string[] {
  if (comparedJobs.length === 0 || slowestTasks?.length === 0) return [];
  const successful = runs.some((run) => run.outcome === "successful") ? "successful " : "";
  const scope = comparedJobs.length === 1 ? `job ${comparedJobs[0]}` : `all ${comparedJobs.length} ${successful}runs`;
  if (changedTasks.length === 0) return [`No single task reported "changed" in ${scope}.`];
  return [`Changed in ${scope}`, ...changedTasks.map((task) => `  ${describeTask(task)}`)];
}

function describeTask({ name, path }: Task): string {
  return path ? `${name} (${path})` : name;
}

function formatSeconds(value: number): string {
  // From 59.95 on, one decimal would read "60.0s".
  return value < 59.95 ? `${value.toFixed(1)}s` : formatDuration(value * 1000);
}

function table(rows: string[][], rightAligned: number[]): string[] {
  const width = (column: number): number => Math.max(...rows.map((row) => row[column]?.length ?? 0));
  const pad = (cell: string, column: number): string =>
    rightAligned.includes(column) ? cell.padStart(width(column)) : cell.padEnd(width(column));
  return rows.map((row) => `  ${row.map(pad).join("  ")}`.trimEnd());
}

function paragraphs(blocks: string[][]): string {
  return blocks.flatMap((lines) => (lines.length > 0 ? [`${lines.join("\n")}\n`] : [])).join("\n");
}
