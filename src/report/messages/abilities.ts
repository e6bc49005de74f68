import type { Program } from "../../ansible/process-table.ts";
import type { NoStacksReason } from "../../ansible/stack.ts";
import type { NoTrafficReason } from "../../inspection/trials.ts";
import type { AccessProblem, MetricsProblem, WatchProblem } from "../../model/events.ts";
import { type Advice, nameProgram } from "./format.ts";

// What the watchdog cannot do in a pod: why, what that costs, and the fix.

/** By the name of the ability's gauge. A test holds the table in docs/guides/platforms.md to these words. */
export const LOST_WITHOUT = {
  can_read_stacks:
    "Reports show no line of Python, and a hung module is ended only once its payload directory is known to be gone",
  can_see_results: "A hung module is ended only if py-spy can read its stack",
  can_see_lock_waits:
    "A hung module is ended only after the restless grace period, no deadlock is named, and --abort-after ends nothing",
  can_measure_traffic: "A hung module that has a connection and a thread that wakes up is never ended",
};

const STACKED_LABELS =
  "AppArmor can deny this even when both containers have the same profile: see docs/guides/platforms.md#apparmor.";

export const NO_STACKS: Record<NoStacksReason, Advice> = {
  off: { summary: "--stacks is off", nextStep: "" },
  yama: { summary: "the node's kernel.yama.ptrace_scope forbids it", nextStep: "" },
  missing: { summary: "py-spy is not on PATH", nextStep: "" },
  python_version: {
    summary: "py-spy does not know the version of Python that Ansible runs on",
    nextStep: "See docs/guides/platforms.md#python-versions.",
  },
  refused: {
    summary: "py-spy fails on every process",
    nextStep: `Check that the sidecar's seccomp, SELinux or AppArmor profile allows ptrace. ${STACKED_LABELS}`,
  },
};

export const NO_TRAFFIC: Record<NoTrafficReason, Advice> = {
  missing: { summary: "ss is not on PATH", nextStep: "Install iproute2 in the sidecar's image." },
  no_counts: {
    summary: "ss gives no byte counts for a connection that the watchdog opened to itself",
    nextStep:
      "The kernel needs tcp_diag, and SELinux needs container-selinux 2.242 or later: see docs/guides/platforms.md#selinux.",
  },
};

export const NO_LOCK_WAITS: Advice = {
  summary: "this kernel does not name a wait on a lock in /proc/PID/wchan",
  nextStep: "Use a node with Linux 5.16 or later.",
};

const INOTIFY_LIMITS: Record<string, string> = { EMFILE: "max_user_instances", ENOSPC: "max_user_watches" };

export function describeWatchProblem(watch: WatchProblem): Advice {
  if (watch.problem === "refused") {
    const limit = INOTIFY_LIMITS[watch.error];
    return {
      summary: `an inotify watch on a pipe, such as a module's stdout, was refused (${watch.error})`,
      nextStep: limit
        ? `Raise fs.inotify.${limit} on the node. All pods that run as this uid share that limit.`
        : "Allow inotify in the sidecar's seccomp, SELinux or AppArmor profile. SELinux needs container-selinux 2.228 or later.",
    };
  }
  return watch.problem === "overflow"
    ? {
        summary: "the inotify queue overflowed, so the watchdog may have missed a running module's result",
        nextStep:
          "Later modules are not affected. If it happens again, raise fs.inotify.max_queued_events on the node, and then restart the sidecar.",
      }
    : {
        summary: "inotify did not report a write to one of the watchdog's own pipes",
        nextStep: "Run the pod on a Linux kernel, with no sandbox such as gVisor.",
      };
}

export function describeLoss({ summary, nextStep }: Advice, ability: keyof typeof LOST_WITHOUT): string {
  return `${summary}. ${LOST_WITHOUT[ability]}. ${nextStep}`.trimEnd();
}

const OPERATOR_ABSENT = {
  summary: "the operator is down: the pod shares its process namespace, but no other container has a process",
  nextStep: 'Check with "kubectl describe pod" why the operator\'s container does not run.',
};

export function describeAccess(access: AccessProblem): Advice {
  switch (access.problem) {
    case "foreign_proc":
      return {
        summary: "/proc is missing, or belongs to another PID namespace",
        nextStep: "Run on Linux, with this PID namespace's own /proc mounted.",
      };
    case "no_wchan":
      return {
        summary:
          "this kernel has no /proc/PID/wchan or /proc/PID/io, so the watchdog cannot tell whether a process is idle",
        nextStep: "Use a node with Linux 5.16 or later, and no gVisor runtimeClassName.",
      };
    case "no_signal":
      return {
        summary: `SIGKILL did not end a child that the watchdog started as a trial (${access.error})`,
        nextStep: `Allow kill(2) in the sidecar's seccomp, SELinux or AppArmor profile. ${STACKED_LABELS}`,
      };
    case "alone":
      if (access.shared) return OPERATOR_ABSENT;
      return {
        summary: "the watchdog cannot see the operator: no process of another container is visible",
        nextStep: "Set shareProcessNamespace: true in the pod's spec, and check that the operator's container runs.",
      };
    case "denied":
      if (access.subject) return { summary: describeDenied(access, access.subject), nextStep: adviseOnDenied(access) };
      return {
        summary: "the watchdog sees no operator, and cannot read any of the pod's other processes",
        nextStep: `${OPERATOR_ABSENT.nextStep} If it does run, give the sidecar that container's uid and gid.`,
      };
  }
}

type Denied = Extract<AccessProblem, { problem: "denied" }>;

function describeDenied({ owner, self, canRead, canSignal }: Denied, subject: Program): string {
  const denied = [!canRead && "read", !canSignal && "signal"].filter(Boolean).join(" or ");
  const owners = owner ? `: it runs as ${owner.uid}:${owner.gid}, and the watchdog as ${self.uid}:${self.gid}` : "";
  return `the watchdog cannot ${denied} ${nameProgram(subject)}${owners}`;
}

function adviseOnDenied({ owner, self, canRead }: Denied): string {
  const fields = [
    owner && owner.uid !== self.uid && `runAsUser: ${owner.uid}`,
    owner && owner.gid !== self.gid && `runAsGroup: ${owner.gid}`,
  ].filter(Boolean);
  const isRoot = owner?.uid === 0;
  const ptrace = "the capability SYS_PTRACE to the sidecar, as examples/patch/root.yaml does";
  if (fields.length > 0)
    return `Set ${fields.join(" and ")} in the sidecar's securityContext${isRoot ? `, and add ${ptrace}` : ""}.`;
  if (isRoot && !canRead) return `Add ${ptrace}.`;
  return `Give both containers the same runAsUser, runAsGroup, capabilities and SELinux label. ${STACKED_LABELS}`;
}

const LOST_WITHOUT_METRICS =
  "Without them the watchdog cannot tell the leader from a standby, or see resources that wait or were deleted, or errors outside a playbook";

export const SEE_OPERATOR_LOG = `Search the operator's log for "Reconciler error".`;

const GRANT =
  "allow the pod's service account to get the URL /metrics, as the chart's metricsRole does: see docs/guides/install.md#the-operators-metrics";

const TOKEN_NOT_REVIEWED = {
  summary: "the operator answered HTTP 500, as it does when it cannot have a token reviewed",
  nextStep:
    "Check that the API server is up, and allow the operator's service account to create tokenreviews and subjectaccessreviews.",
};

export function describeMetricsLoss({ summary, nextStep }: Advice): string {
  return `the operator's own metrics cannot be read: ${summary}. ${LOST_WITHOUT_METRICS}. ${nextStep}`;
}

export function describeMetricsProblem(metrics: MetricsProblem): Advice {
  switch (metrics.problem) {
    case "off":
      return { summary: "--operator-metrics is off", nextStep: "To read them, set --operator-metrics to auto." };
    case "disabled":
    case "not_listening":
      return {
        summary: `the operator ${metrics.problem === "disabled" ? "has its metrics switched off" : "does not listen on the port for its metrics"}`,
        nextStep:
          "Set the operator's --metrics-bind-address to 127.0.0.1:8080, which only its own pod can reach. If the operator has --metrics-addr, or is older than Operator SDK 1.6, set that flag instead: it exits if it has both. If --operator-metrics is a URL, check its port.",
      };
    case "needs_token":
      return {
        summary: "the operator asks for a token",
        nextStep: `Set --operator-metrics to https://127.0.0.1:${metrics.port}/metrics, and ${GRANT}.`,
      };
    case "no_token":
      return {
        summary: "the service account's token is missing or unreadable",
        nextStep: "Leave automountServiceAccountToken on, so that the sidecar has the pod's token.",
      };
    case "forbidden":
      return { summary: "the operator refuses the pod's token", nextStep: `To fix that, ${GRANT}.` };
    case "failed":
      if (metrics.error === "HTTP 500") return TOKEN_NOT_REVIEWED;
      return {
        summary: `the last request failed (${metrics.error})`,
        nextStep: "The sidecar tries again within 15s. If the failure lasts, check the operator's CPU use and its log.",
      };
  }
}
