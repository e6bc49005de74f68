import type { Host } from "../../linux/host.ts";
import { procMatchesPidNamespace } from "../../linux/proc/access.ts";
import type { AccessProblem } from "../../model/events.ts";
import { describeAccess, NO_STACKS } from "../../report/messages/access.ts";
import type { Advice } from "../../report/messages/format.ts";
import { LOST_WITHOUT_METRICS } from "../../report/messages/operator.ts";
import { snapshotOf } from "../../report/snapshot/snapshot.ts";
import type { OperatorView } from "../../report/snapshot/views.ts";
import type { Scanner } from "../../scanner/scanner.ts";
import type { Invocation } from "../arguments.ts";
import type { CommandResult } from "../result.ts";
import { scanInDetail } from "../scans.ts";
import { fetchSidecarStatus } from "../sidecar.ts";
import { renderOperator } from "../text/operator.ts";

const STACK_TRIES = 3;

/** A failed check makes the later ones meaningless, except that reading and signalling are independent. */
const CHECKS: [name: string, fails: (access: AccessProblem) => boolean][] = [
  ["the kernel shows what processes wait for", ({ problem }) => problem === "foreign_proc" || problem === "no_wchan"],
  ["other containers are visible", ({ problem }) => problem === "alone"],
  ["their processes can be read", (access) => access.problem === "denied" && !access.canRead],
  ["their processes can be signalled", (access) => access.problem === "denied" && !access.canSignal],
];

export async function doctor(host: Host, { settings }: Invocation): Promise<CommandResult> {
  // A scan may fail if /proc belongs to another PID namespace. The first check reports that.
  const scanner = procMatchesPidNamespace(host) ? await scanInDetail(host, settings, { trySignal: true }) : undefined;
  const problem: AccessProblem | undefined = scanner ? scanner.state.health.problem : { problem: "foreign_proc" };
  // The sidecar knows more: how long the operator has been down, and of an overflow of the inotify queue. It may also
  // hold this uid's last inotify instance.
  const status = (await fetchSidecarStatus(host, settings.listen)) ?? (scanner && (await snapshotOf(host, scanner)));
  const lines = status ? [...renderOperator(status), ""] : [];
  for (const [name, fails] of CHECKS) {
    const failed = problem !== undefined && fails(problem);
    lines.push(`${failed ? "FAIL" : "ok  "}  ${name}`);
    if (failed && problem.problem !== "denied") break;
  }
  if (problem) {
    const { summary, nextStep } = describeAccess(problem);
    lines.push("", `Problem: ${summary}.`, `Fix: ${nextStep}`);
  } else if (scanner && status) {
    const closing = `The watchdog can work here. Reconciles running now: ${status.runs.length}.`;
    const abilities = [await checkStacks(scanner), checkResults(status.resultsProblem), checkTraffic(host)];
    lines.push(...abilities, ...checkOperatorMetrics(status.operator), "", closing);
  }
  return { status: problem ? 1 : 0, text: `${lines.join("\n")}\n` };
}

/** Tries py-spy on a running playbook, if there is one. */
async function checkStacks({ tools, sampler }: Scanner): Promise<string> {
  const playbook = sampler.trees.live().find((tree) => tree.playbook)?.playbook;
  for (let tries = 0; playbook && tries < STACK_TRIES && tools.canUse("py-spy"); tries++) {
    if (await tools.readStack(playbook.pid)) break;
  }
  const why = tools.whyNoStacks();
  return why
    ? `note  Python stacks cannot be read: ${NO_STACKS[why]}. Hung modules can still be found and ended, but reports do not show the line of Python at which a process waits`
    : "ok    Python stacks can be read";
}

function checkResults(problem: Advice | undefined): string {
  if (!problem) return "ok    a module's write to its stdout can be seen";
  const { summary, nextStep } = problem;
  return `note  a module's write to its stdout cannot be seen: ${summary}. An affected module that hangs is ended only if py-spy can read it. ${nextStep}`;
}

function checkOperatorMetrics(operator: OperatorView | undefined): string[] {
  if (!operator?.up) return [];
  if (!operator.metricsProblem) return ["ok    the operator's own metrics can be read"];
  const { summary, nextStep } = operator.metricsProblem;
  return [`note  the operator's own metrics cannot be read: ${summary}. ${LOST_WITHOUT_METRICS}. ${nextStep}`];
}

function checkTraffic(host: Host): string {
  return host.hasTool("ss")
    ? "ok    network traffic can be measured"
    : "note  network traffic cannot be measured: ss is not on PATH. A hung module that has a socket open and a thread that wakes up is never ended. Install iproute2 in the sidecar's image";
}
