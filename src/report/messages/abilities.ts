import type { WatchProblem } from "../../model/events.ts";
import type { NoStacksReason } from "../../scanner/tools.ts";
import type { NoTrafficReason } from "../../scanner/trials.ts";
import { STACKED_LABELS } from "./access.ts";
import type { Advice } from "./format.ts";

// The abilities that the watchdog can do without: why one is missing, and what that costs.

/** By the name of the ability's gauge. A test holds the table in docs/guides/platforms.md to these words. */
export const LOST_WITHOUT = {
  can_read_stacks:
    "Reports show no line of Python, and a hung module is ended only once its payload directory is known to be gone",
  can_see_results: "A hung module is ended only if py-spy can read its stack",
  can_see_lock_waits:
    "A hung module is ended only after the restless grace period, no deadlock is named, and --abort-after ends nothing",
  can_measure_traffic: "A hung module that has a connection and a thread that wakes up is never ended",
};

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
          "Later modules are not affected. If it happens again, raise fs.inotify.max_queued_events on the node.",
      }
    : {
        summary: "inotify did not report a write to one of the watchdog's own pipes",
        nextStep: "Run the pod on a Linux kernel, with no sandbox such as gVisor.",
      };
}

export function describeLoss({ summary, nextStep }: Advice, ability: keyof typeof LOST_WITHOUT): string {
  return `${summary}. ${LOST_WITHOUT[ability]}. ${nextStep}`.trimEnd();
}
