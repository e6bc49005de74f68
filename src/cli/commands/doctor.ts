import { findNearShortage } from "../../ansible/artifacts/directory.ts";
import { findRunnerRoots } from "../../ansible/history/find-resources.ts";
import type { Inspection } from "../../inspection/inspect.ts";
import { Watchdog } from "../../inspection/watchdog.ts";
import { attempt, type Host } from "../../linux/host.ts";
import { trialSubjects } from "../../linux/node/trial-subjects.ts";
import { procMatchesPidNamespace } from "../../linux/signal.ts";
import type { AccessProblem } from "../../model/events.ts";
import { findArtifactLocations } from "../../reconciles/resources.ts";
import {
  describeAccess,
  describeLoss,
  describeMetricsLoss,
  type LOST_WITHOUT,
  NO_LOCK_WAITS,
  NO_STACKS,
  NO_TRAFFIC,
} from "../../report/messages/abilities.ts";
import { type Advice, formatBytes } from "../../report/messages/format.ts";
import { snapshotOf } from "../../report/snapshot.ts";
import type { OperatorView, Snapshot } from "../../report/views.ts";
import type { Invocation } from "../arguments.ts";
import type { CommandResult } from "../result.ts";
import { askSidecar } from "../sidecar.ts";
import { renderDryRun, renderOperator, renderWhatIsOff } from "../text/operator-text.ts";

/** A failed check makes the later ones meaningless, except that reading and signalling are independent. */
const CHECKS: [name: string, fails: (access: AccessProblem) => boolean][] = [
  ["the kernel shows what processes do", ({ problem }) => problem === "foreign_proc" || problem === "no_wchan"],
  ["other containers are visible", ({ problem }) => problem === "alone"],
  ["their processes can be read", (access) => access.problem === "denied" && !access.canRead],
  [
    "their processes can be signalled",
    (access) => access.problem === "no_signal" || (access.problem === "denied" && !access.canSignal),
  ],
];

export async function doctor(host: Host, { settings }: Invocation): Promise<CommandResult> {
  const watchdog = new Watchdog(host, settings);
  // An inspection may fail if /proc belongs to another PID namespace. The first check reports that.
  const inspection = procMatchesPidNamespace(host) ? await inspectAndTry(watchdog) : undefined;
  const problem: AccessProblem | undefined = inspection ? inspection.access.problem : { problem: "foreign_proc" };
  // The sidecar knows more: how long the operator has been down, and of an overflow of the inotify queue. It may also
  // hold this uid's last inotify instance.
  const status = (await askSidecar(host, settings.listen)).sidecar ?? (inspection && snapshotOf(watchdog, inspection));
  const lines = status ? [...renderDryRun(status), ...renderOperator(status), ""] : [];
  for (const [name, fails] of CHECKS) {
    const failed = problem !== undefined && fails(problem);
    lines.push(`${failed ? "FAIL" : "ok  "}  ${name}`);
    if (failed && problem.problem !== "denied") break;
  }
  if (!problem && status?.problem) lines.push("FAIL  the running sidecar has the same access");
  const advice = problem ? describeAccess(problem) : status?.problem;
  if (advice) {
    lines.push("", `Problem: ${advice.summary}.`, `Fix: ${advice.nextStep}`);
  } else if (inspection && status) {
    lines.push(
      ...checkAbilities(watchdog, inspection, status),
      ...checkOperatorMetrics(status.operator),
      ...checkVolumes(watchdog, inspection),
    );
    lines.push("", `The watchdog can work here. Reconciles running now: ${status.runs.length}.`);
    lines.push(renderWhatIsOff(status));
  }
  return { status: advice ? 1 : 0, text: `${lines.join("\n")}\n` };
}

/** The first inspection finds a Python whose stack can be tried, and the second takes in what the trials have shown. */
async function inspectAndTry(watchdog: Watchdog): Promise<Inspection> {
  await watchdog.inspect();
  await watchdog.trials.runIfDue(trialSubjects);
  return watchdog.inspect();
}

function checkAbilities(
  { stacks: reader, trials }: Watchdog,
  { access }: Inspection,
  { resultsProblem, stacksProblem, canMeasureTraffic }: Snapshot,
): string[] {
  const check = (ability: keyof typeof LOST_WITHOUT, subject: string, verb: string, problem: Advice | undefined) =>
    problem
      ? `note  ${subject} cannot be ${verb}: ${describeLoss(problem, ability)}`
      : `ok    ${subject} can be ${verb}`;
  const noStacks = reader.whyNot();
  // The sidecar's own trial of ss may have failed where this command's has not.
  const noTraffic = trials.whyNoTraffic() ?? (canMeasureTraffic ? undefined : "no_counts");
  // Between runs, only the sidecar knows how py-spy did on Ansible's own Python.
  const stacks = noStacks ? NO_STACKS[noStacks] : trials.stackOf === "ansible" ? undefined : stacksProblem;
  return [
    stacks || trials.stackOf
      ? check("can_read_stacks", "Python stacks", "read", stacks)
      : "note  Python stacks were not tried, as no Python is running. Run doctor again during a reconcile.",
    check("can_see_results", "a module's write to its stdout", "seen", resultsProblem),
    check("can_see_lock_waits", "a wait on a lock (futex)", "seen", access.lacksLockWaits ? NO_LOCK_WAITS : undefined),
    noTraffic || trials.ssCounts
      ? check("can_measure_traffic", "network traffic", "measured", noTraffic && NO_TRAFFIC[noTraffic])
      : "note  ss was not tried, as the watchdog cannot open a connection to itself on 127.0.0.1.",
  ];
}

function checkOperatorMetrics(operator: OperatorView | undefined): string[] {
  if (!operator?.up) return [];
  if (!operator.metricsProblem) return ["ok    the operator's own metrics can be read"];
  return [`note  ${describeMetricsLoss(operator.metricsProblem)}`];
}

function checkVolumes({ host, scope }: Watchdog, { table, operators, runs }: Inspection): string[] {
  const roots = findRunnerRoots(host, findArtifactLocations({ table, scope }, operators, runs));
  return roots.flatMap((root) => {
    const space = attempt(() => host.space(root));
    if (!space) return [];
    const shortage = findNearShortage(space);
    if (!shortage) return "ok    the volume with ansible-runner's artifacts has room";
    const { free, total } = space[shortage];
    const left = shortage === "bytes" ? `${formatBytes(free)} of ${formatBytes(total)}` : `${free} of ${total} inodes`;
    return `note  the volume with ansible-runner's artifacts is nearly full, with ${left} free. Once it is full, every run fails. Enlarge the volume, or lower maxRunnerArtifacts in watches.yaml.`;
  });
}
