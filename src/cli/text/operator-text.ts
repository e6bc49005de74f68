import { kindKey, type Resource, resourceKey } from "../../ansible/resource.ts";
import { isOnlySlow, type StallReason } from "../../model/wait.ts";
import { isFull } from "../../reconciles/workload.ts";
import { SEE_OPERATOR_LOG } from "../../report/messages/abilities.ts";
import { type Advice, count, formatDuration, formatResource } from "../../report/messages/format.ts";
import type { AtRestView, SlotsView, Snapshot, WaitingView } from "../../report/views.ts";

// The text about the operator, and about resources that have no run.

const MAX_LISTED = 10;
/** After a rollout or a restart, the old holder's lease can last about this long. */
const HANDOVER_SECONDS = 120;

export const NOT_LISTED = "not listed: deleted, or hidden by a selector";

/** One thing to say about a resource or a job. `ps` joins those with the same key into one block. */
export interface Section {
  key: string;
  title: string;
  state: string;
  /** Stands for `state` below another section. */
  alsoState?: string;
  lines: string[];
}

export function sectionOf(resource: Resource, state: string, lines: string[]): Section {
  return { key: resourceKey(resource), title: formatResource(resource), state, lines };
}

const formatSeconds = (seconds: number): string => formatDuration(1000 * seconds);
const advise = ({ summary, nextStep }: Advice): string[] => [`  why   ${summary}`, `  next  ${nextStep}`];

export const nameStall = (reason: StallReason): string => (isOnlySlow(reason) ? "SLOW" : "STALLED");

/** The first line of `ps` and `doctor`. */
export function renderDryRun({ dryRun }: Pick<Snapshot, "dryRun">): string[] {
  return dryRun ? ["Dry run is on: the watchdog reports, but ends nothing."] : [];
}

/** The last line of `doctor`. */
export function renderWhatIsOff(snapshot: Snapshot): string {
  const off = [
    snapshot.dryRun && "ending hung modules (dry run)",
    !snapshot.canReadStacks && "reading Python stacks",
    !snapshot.canSeeResults && "seeing a module's write to its stdout",
    !snapshot.canSeeLockWaits && "seeing a wait on a lock",
    !snapshot.canMeasureTraffic && "measuring network traffic",
    snapshot.operator?.metricsProblem && "reading the operator's own metrics",
  ].filter(Boolean);
  return off.length > 0 ? `What is off: ${off.join("; ")}.` : "Nothing is known to be off.";
}

export function renderOperator({ operator, slots }: Pick<Snapshot, "operator" | "slots">): string[] {
  if (!operator) return ["Operator: no ansible-operator process is visible."];
  const { up, forSeconds, leader, lease, namespaces, resources, metricsProblem } = operator;
  if (!up) {
    return [
      `Operator: DOWN for ${formatSeconds(forSeconds)}, so this pod reconciles nothing.`,
      '  next  See "kubectl describe pod", and "kubectl logs --previous" for the operator\'s container.',
    ];
  }
  const inUse = slots.map((kind) => `${kind.kind} ${kind.busy} of ${kind.slots}`).join(", ");
  const facts = [
    `up for ${formatSeconds(forSeconds)}`,
    leader !== undefined && (leader ? "leader" : "STANDBY"),
    namespaces && (namespaces.length > 0 ? `watches ${namespaces.join(", ")}` : "watches all namespaces"),
    resources !== undefined && leader !== false && `knows ${count(resources, "resource")}`,
    inUse && `slots in use: ${inUse}`,
    metricsProblem && 'its metrics cannot be read (see "doctor")',
  ];
  const title = `Operator: ${facts.filter(Boolean).join("; ")}.`;
  if (leader === false) {
    const name = /^[\w.-]+$/.test(lease ?? "") ? ` ${lease}` : "";
    const ask =
      forSeconds < HANDOVER_SECONDS
        ? "This operator has just started, and an earlier pod may still hold the lease, so try again in a minute. If another replica runs, it may be the leader."
        : "Ask the leader instead.";
    return [
      title,
      ...advise({
        summary: "this replica does not hold the lease, so it reconciles nothing",
        nextStep: `${ask} The leader's pod is the HOLDER, up to the underscore, in: kubectl -n NAMESPACE get lease${name}`,
      }),
    ];
  }
  return resources === 0
    ? [
        title,
        "  next  If there should be some, check WATCH_NAMESPACE, any selector in watches.yaml, and that the operator may list its resources.",
      ]
    : [title];
}

/** A Kind that has no free slot, with the runs that hold the slots. */
export function renderFullSlots({ kind, slots, waiting, allBusySeconds, heldBy }: SlotsView): string[] {
  const since = allBusySeconds === undefined ? "" : `, for at least ${formatSeconds(allBusySeconds)}`;
  const queue = waiting === undefined ? "whether a resource waits is not known" : `${waiting} waiting`;
  const holders = heldBy.slice(0, MAX_LISTED).map(({ resource, ageSeconds, stallReason }) => {
    const state = stallReason ? `, ${nameStall(stallReason)} (${stallReason})` : "";
    return `  held  by ${resource && formatResource(resource)}, running for ${formatSeconds(ageSeconds)}${state}`;
  });
  if (heldBy.length > MAX_LISTED) holders.push(`  held  by ${heldBy.length - MAX_LISTED} more`);
  return [`${kind}: every slot is busy (${slots} of ${slots})${since}; ${queue}`, ...holders];
}

export function renderWaiting(waiting: readonly WaitingView[], slots: readonly SlotsView[]): Section[] {
  return waiting.slice(0, MAX_LISTED).map(({ resource, waitingSeconds }) =>
    sectionOf(
      resource,
      `WAITING for ${formatSeconds(waitingSeconds)}, with no run yet`,
      advise(
        isFull(slotsOf(resource, slots))
          ? {
              summary: `every slot for ${resource.kind} is busy`,
              nextStep: "The resource gets its turn when a run ends. Deal with any stalled run, or add slots.",
            }
          : {
              summary: "the operator lists the resource and has a free slot, but has started no playbook",
              nextStep: `If that lasts, the operator fails before the playbook, or the resource is being deleted. ${SEE_OPERATOR_LOG}`,
            },
      ),
    ),
  );
}

export function renderAtRest(
  { resource, deleted, listed, lastRun }: AtRestView,
  slots: readonly SlotsView[],
): string[] {
  const title = formatResource(resource);
  if (deleted || listed === false) return [`${title}: ${NOT_LISTED} in watches.yaml`];
  const ended = lastRun?.outcome === "successful" ? "succeeded" : `ended as ${lastRun?.outcome}`;
  const last = lastRun
    ? `its last run (job ${lastRun.job}) ${ended} ${formatSeconds(lastRun.endedSecondsAgo)} ago`
    : "it has no run";
  if (lastRun?.finalizer) {
    return [
      `${title}: being deleted`,
      ...advise({
        summary: `${last}, and was the finalizer`,
        nextStep: `If the resource stays, another finalizer holds it, or the operator cannot remove its own. ${SEE_OPERATOR_LOG}`,
      }),
    ];
  }
  const mayWait = isFull(slotsOf(resource, slots)) && slotsOf(resource, slots)?.waiting !== 0;
  return [
    `${title}: ${mayWait ? "at rest, or waiting for a slot" : "at rest"}`,
    `  why   ${last}${mayWait ? "; the operator does not name the resources in its queue" : ""}`,
  ];
}

export function renderOperatorErrors({ kind, errors, quietSeconds }: Snapshot["operatorErrors"][number]): string[] {
  return [
    `${kind}: the operator had ${count(errors, "error")} that no failed run explains, the last ${formatSeconds(quietSeconds)} ago`,
    `  next  ${SEE_OPERATOR_LOG}`,
  ];
}

function slotsOf(resource: Resource, slots: readonly SlotsView[]): SlotsView | undefined {
  return slots.find((kind) => kindKey(kind) === kindKey(resource));
}
