import type { AccessProblem } from "../../model/events.ts";
import type { Program } from "../../model/wait.ts";
import { type Advice, nameProgram } from "./format.ts";

export const STACKED_LABELS =
  "AppArmor can deny this even when both containers have the same profile: see docs/guides/platforms.md#apparmor.";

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
