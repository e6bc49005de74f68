import type { AccessProblem, WatchProblem } from "../../model/events.ts";
import type { Program } from "../../model/wait.ts";
import type { NoStacksReason } from "../../scanner/tools.ts";
import { type Advice, nameProgram } from "./format.ts";

export const NO_STACKS: Record<NoStacksReason, string> = {
  off: "--stacks is off",
  yama: "the node's kernel.yama.ptrace_scope forbids it",
  missing: "py-spy is not on PATH",
  refused: "py-spy fails on every process, perhaps because of seccomp, SELinux or AppArmor",
};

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
          "this kernel does not report /proc/PID/wchan or /proc/PID/io, so the watchdog cannot tell whether a process is idle",
        nextStep: "Use a node with Linux 5.16 or later, and no gVisor runtimeClassName.",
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

const INOTIFY_LIMITS: Record<string, string> = { EMFILE: "max_user_instances", ENOSPC: "max_user_watches" };

export function describeWatchProblem(watch: WatchProblem): Advice {
  if (watch.problem === "overflow") {
    return {
      summary: "the inotify queue overflowed, so the watchdog may have missed a running module's result",
      nextStep: "Later modules are not affected. If it happens again, raise fs.inotify.max_queued_events on the node.",
    };
  }
  const limit = INOTIFY_LIMITS[watch.error];
  return {
    summary: `an inotify watch on a module's stdout was refused (${watch.error})`,
    nextStep: limit
      ? `Raise fs.inotify.${limit} on the node. All pods that run as this uid share that limit.`
      : "Allow inotify in the sidecar's seccomp, SELinux or AppArmor profile. SELinux needs container-selinux 2.228 or later.",
  };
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
  return "Give both containers the same runAsUser, runAsGroup, capabilities and SELinux or AppArmor profile.";
}
