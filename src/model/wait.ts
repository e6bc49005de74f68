import type { Program } from "../ansible/process-table.ts";
import type { Thread } from "../ansible/stack.ts";

export const STALL_REASONS = [
  "exit_hang",
  "no_runner",
  "retrying",
  "prompt",
  "pipe_held",
  "module_child",
  "module_busy",
  "module_lock",
  "module_network",
  "worker_child",
  "worker_busy",
  "worker_network",
  "worker_lock",
  "no_worker",
  "starting",
  "other",
] as const;

export type StallReason = (typeof STALL_REASONS)[number];

/** A run that is slow but at work warns nobody. */
export function isOnlySlow(reason: StallReason): boolean {
  return reason === "module_busy" || reason === "worker_busy";
}

/** What the watchdog will do with a finished module. */
export type KillPlan =
  | { plan: "at_work"; objection: string }
  | { plan: "kill"; afterSeconds: number }
  | { plan: "dry_run" | "excluded" | "failed" | "restless_off" };

/** What a run waits for. */
export interface Wait {
  reason: StallReason;
  /** The module, worker or playbook that holds the run up. */
  pid?: number;
  module?: string;
  killPlan?: KillPlan;
  /** The child of that process, or the process that holds the pipe, reads the terminal or comes before the playbook. */
  program?: Program;
  peers?: string[];
  /** `open` means that traffic cannot be measured. */
  connection?: "connecting" | "silent" | "moving" | "open";
  silentSeconds?: number;
  /** The peer that is the operator's own proxy to the API server. */
  apiProxy?: string;
  /** More about the wait than its reason says. */
  detail?:
    | "polls"
    | "program_busy"
    | "worker_lost"
    | "playbook_busy"
    | "playbook_network"
    | "playbook_polls"
    | "result_not_seen"
    | "turbo_server"
    | "stopped"
    | "unreadable";
  /** The hosts that have not answered, and how many have. Without events, the hosts that ssh is connected to. */
  hosts?: string[];
  answered?: number;
  attempts?: number;
  /** The share of scheduler periods in which the operator's container hit its CPU limit. */
  cpuThrottled?: number;
  where?: string;
  stack?: Thread[];
}
