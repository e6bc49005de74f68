import type { Resource } from "../ansible/runner.ts";
import type { Wait } from "../detect/stall.ts";
import type { Blindness, Refusal } from "../track/sight.ts";

// Everything that the watchdog says in words about a stall or a lack of access: logs, `ps` and `doctor` share it.

export function formatDuration(ms: number): string {
  const seconds = Math.round(ms / 1000);
  if (seconds < 60) return `${seconds}s`;
  const minutes = Math.floor(seconds / 60);
  if (minutes < 60) return `${minutes}m${seconds % 60}s`;
  const hours = Math.floor(minutes / 60);
  return hours < 48 ? `${hours}h${minutes % 60}m` : `${Math.floor(hours / 24)}d${hours % 24}h`;
}

export function formatResource(resource: Resource): string {
  return `${resource.kind} ${resource.namespace ? `${resource.namespace}/` : ""}${resource.name}`;
}

export interface Advice {
  summary: string;
  nextStep: string;
}

export function describeWait(wait: Wait): Advice {
  const module = `${wait.module === "unknown" ? "a pipelined module" : `module ${wait.module}`} (pid ${wait.pid})`;
  const program = `${wait.program?.name} (pid ${wait.program?.pid})`;
  switch (wait.reason) {
    case "exit_hang":
      return {
        summary: `${module} is finished and idle now, but has not exited`,
        nextStep: `The sidecar ends it after the grace period, unless in dry run or excluded. By hand: kill -9 ${wait.pid}`,
      };
    case "module_child":
      return {
        summary: `${module} waits for its child ${program}`,
        nextStep: "Check what that program waits for. Ending it fails the task.",
      };
    case "module_busy":
      return {
        summary: `${module} is working: it does I/O or uses CPU`,
        nextStep: "Let it run. If this is normal for the Kind, raise its --stall-after.",
      };
    case "module_lock":
      return {
        summary: `${module} waits on a lock or for its threads, and is not proven finished`,
        nextStep:
          "It may be slow, deadlocked, or wait its turn behind a twin: see its verdict in ps. Ending it may fail the task.",
      };
    case "module_network":
      return {
        summary: `${module} waits on a silent connection to ${wait.peers?.join(", ")}`,
        nextStep: "Check whether the other end is still working. Ending the module fails the task.",
      };
    case "pipe_held":
      return {
        summary: `the module has exited, but ${program} keeps its output open`,
        nextStep: "The task goes on when that process ends. For good: redirect its stdout and stderr, or use async.",
      };
    case "worker_lock":
      return {
        summary: `worker ${wait.pid} waits on a lock with no module under it: usually a deadlock`,
        nextStep: "End the run's whole tree, so that the operator retries it. --abort-after does that for you.",
      };
    case "no_worker":
      return {
        summary: "nothing runs a task: the playbook has no worker, or the runner no playbook",
        nextStep: "Check the inventory, vars and callback plugins. If it stays so, end the run's whole tree.",
      };
    case "other":
      return {
        summary: "it pauses, sleeps or is stopped",
        nextStep: "Read the task: a pause, a retry delay or a remote host is the usual cause.",
      };
  }
}

export function describeBlindness(blindness: Blindness): Advice {
  switch (blindness.problem) {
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
      return describeRefusal(blindness);
  }
}

function describeRefusal({ subject, owner, canRead, canSignal }: Refusal): Advice {
  const denied = [...(canRead ? [] : ["read"]), ...(canSignal ? [] : ["signal"])].join(" or ");
  const [uid, gid] = [process.getuid?.(), process.getgid?.()];
  const owners = owner ? `: it runs as ${owner.uid}:${owner.gid}, the watchdog as ${uid}:${gid}` : "";
  const fixes = [
    ...(owner && owner.uid !== uid ? [`runAsUser: ${owner.uid}`] : []),
    ...(owner && owner.gid !== gid ? [`runAsGroup: ${owner.gid}`] : []),
  ];
  return {
    summary: `cannot ${denied} ${subject.name} (pid ${subject.pid})${owners}`,
    nextStep:
      fixes.length > 0
        ? `Set ${fixes.join(" and ")} in the sidecar's securityContext.`
        : "Give both containers the same runAsUser, runAsGroup, capabilities and SELinux or AppArmor profile.",
  };
}
