import type { AccessProblem, WatchProblem } from "../../model/events.ts";
import type { NoStacks } from "../../scanner/tools.ts";
import type { Advice } from "./format.ts";

export const NO_STACKS: Record<NoStacks, string> = {
  off: "--stacks is off",
  yama: "the node's kernel.yama.ptrace_scope forbids it",
  missing: "py-spy is not on PATH",
  refused: "py-spy fails on every process, perhaps because of seccomp, SELinux or AppArmor",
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
        summary: "this kernel does not report /proc/PID/wchan or /proc/PID/io",
        nextStep: "Use a node with Linux 5.16 or later, and no gVisor runtimeClassName.",
      };
    case "alone":
      return {
        summary: "no process of another container is visible",
        nextStep: "Set shareProcessNamespace: true in the pod's spec, and check that the operator's container runs.",
      };
    case "denied":
      return describeRefusal(access);
  }
}

const INOTIFY_LIMITS: Record<string, string> = { EMFILE: "max_user_instances", ENOSPC: "max_user_watches" };

export function describeWatchProblem(watch: WatchProblem): Advice {
  if (watch.problem === "overflow") {
    return {
      summary: "the inotify queue overflowed, so the result of a module that runs now may have been missed",
      nextStep: "Later modules are not affected. If it happens again, raise fs.inotify.max_queued_events on the node.",
    };
  }
  const limit = INOTIFY_LIMITS[watch.error];
  return {
    summary: `an inotify watch on a pipe was refused (${watch.error})`,
    nextStep: limit
      ? `Raise fs.inotify.${limit} on the node. All pods that run as this uid share that limit.`
      : "Allow inotify in the sidecar's seccomp, SELinux or AppArmor profile. SELinux needs container-selinux 2.228 or later.",
  };
}

function describeRefusal({
  subject,
  owner,
  self,
  canRead,
  canSignal,
}: Extract<AccessProblem, { problem: "denied" }>): Advice {
  const denied = [...(canRead ? [] : ["read"]), ...(canSignal ? [] : ["signal"])].join(" or ");
  const { uid, gid } = self;
  const owners = owner ? `: it runs as ${owner.uid}:${owner.gid}, the watchdog as ${uid}:${gid}` : "";
  const fixes = [
    ...(owner && owner.uid !== uid ? [`runAsUser: ${owner.uid}`] : []),
    ...(owner && owner.gid !== gid ? [`runAsGroup: ${owner.gid}`] : []),
  ];
  return {
    summary: `cannot ${denied} ${subject.name} (pid ${subject.pid})${owners}`,
    nextStep:
      fixes.length > 0
        ? `Set ${fixes.join(" and ")} in the sidecar's securityContext${owner?.uid === 0 ? ", and add the capability SYS_PTRACE, as examples/patch/root.yaml does" : ""}.`
        : owner?.uid === 0 && !canRead
          ? "Add the capability SYS_PTRACE to the sidecar, as examples/patch/root.yaml does."
          : "Give both containers the same runAsUser, runAsGroup, capabilities and SELinux or AppArmor profile.",
  };
}
