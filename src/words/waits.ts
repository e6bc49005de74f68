import { resourceSelector } from "../ansible/selector.ts";
import type { RunIdentity } from "../events/events.ts";
import type { Wait } from "../runs/wait.ts";
import { type Advice, formatDuration } from "./format.ts";

// What is said of a stall, and what to do about it. Logs, /status and `ps` share it.

export function describeWait(wait: Wait, run: RunIdentity): Advice {
  const { summary, nextStep } = describeReason(wait, run);
  const silent = wait.answered && wait.hosts ? `; ${wait.hosts.join(", ")} did not answer, though others did` : "";
  const throttled = wait.cpuThrottled
    ? `; the container hits its CPU limit ${Math.round(100 * wait.cpuThrottled)}% of the time`
    : "";
  return {
    summary: summary + silent + throttled,
    // A command to paste stays last.
    nextStep: (throttled && "If it is only slow, raise the container's CPU limit. ") + nextStep,
  };
}

/** A run that has lost its runner shares its resource with the retry, so it goes by its job. */
export function commandFor(command: "abort" | "cure", wait: Wait, { resource, job }: RunIdentity): string | undefined {
  const selector = resource && wait.reason !== "no_runner" ? resourceSelector(resource) : job;
  // The command is for pasting into a shell.
  return selector && /^[\w./:-]+$/.test(selector) ? `ansible-watchdog ${command} ${selector}` : undefined;
}

function describeReason(wait: Wait, run: RunIdentity): Advice {
  const abort = commandFor("abort", wait, run);
  const module = `${wait.module === "unknown" ? "a pipelined module" : `module ${wait.module}`} (pid ${wait.pid})`;
  const worker = `worker ${wait.pid}`;
  const program = `${wait.program?.name} (pid ${wait.program?.pid})`;
  // Only an operator retries.
  const sequel = run.resource ? "starts again from the top" : "fails";
  const endIt = abort ? `end the run, which then ${sequel}: ${abort}` : "end the playbook and its workers.";
  switch (wait.reason) {
    case "exit_hang":
      return describeFinished(wait, module, run);
    case "no_runner":
      return {
        summary:
          "its runner was killed, and the playbook goes on unseen by the operator, which may be running a retry beside it",
        nextStep: abort ? `Nothing awaits its result. To end it: ${abort}` : "Nothing awaits its result.",
      };
    case "retrying":
      return {
        summary: `the task repeats under until, and has failed ${wait.attempts} ${wait.attempts === 1 ? "attempt" : "attempts"} so far`,
        nextStep: "Check what its condition waits for. It goes on until that holds or its retries run out.",
      };
    case "pipe_held":
      return {
        summary: `${wait.module ? `${module} waits for the end of a command's output` : "the task waits for the end of its output"}, but ${program} keeps that open`,
        nextStep: "The task goes on when that process ends. For good: redirect its stdout and stderr, or use async.",
      };
    case "module_child":
    case "worker_child":
      return {
        summary: `${wait.module ? module : worker} waits for its child ${program}${wait.peers ? `, with ${describeConnection(wait)}` : ""}`,
        nextStep: `${wait.peers ? adviseOnConnection(wait) : "Check what that program waits for."} Ending it fails the task.`,
      };
    case "module_busy":
    case "worker_busy":
      return {
        summary: `${wait.module ? module : `${worker}, in a plugin or a template,`} is working: it does I/O or uses CPU`,
        nextStep: "Let it run, unless it loops. If this is normal for the Kind, raise its --stall-after.",
      };
    case "module_lock":
      if (wait.detail === "result_not_seen") {
        const cure = commandFor("cure", wait, run);
        return {
          summary: `${module} waits on a lock with its payload directory gone, but was not seen to write a result`,
          nextStep: `It has probably finished and hangs, unless someone deleted that directory. The watchdog does not end it.${cure ? ` To end it and keep its result: ${cure}` : ""}`,
        };
      }
      return {
        summary: `${module} waits on a lock or for its threads, and is not proven finished${wait.peers ? `; it has ${describeConnection(wait)}` : ""}`,
        nextStep: `${wait.connection === "moving" ? "It is probably just slow" : "It may be slow or deadlocked"}: see its ${wait.where ? "stack" : "verdict"} in ps. Ending it may fail the task.`,
      };
    case "module_network":
    case "worker_network":
      return {
        summary: `${wait.module ? module : worker} waits with ${describeConnection(wait)}`,
        nextStep: `${adviseOnConnection(wait)} Ending it fails the task.`,
      };
    case "worker_lock":
      return {
        summary: `${worker} waits on a lock, with no module, child or thread at work: usually a deadlock`,
        nextStep: `If it stays so, ${endIt}`,
      };
    case "no_worker":
      return wait.detail === "worker_lost"
        ? {
            summary: "the task's worker ended without a result, and the playbook still waits for it",
            nextStep: `It will not come, so ${endIt}`,
          }
        : {
            summary: "nothing runs a task: the playbook has no worker, or the runner no playbook",
            nextStep: `Check the inventory, vars and callback plugins. If it stays so, ${endIt}`,
          };
    case "other":
      if (wait.detail === "playbook_network") {
        return {
          summary: `no task runs, but the playbook has ${describeConnection(wait)}`,
          nextStep: `An inventory, lookup or callback plugin is the usual cause. ${adviseOnConnection(wait)}`,
        };
      }
      return (
        OTHER[wait.detail ?? "none"] ?? {
          summary: `${wait.module ? module : wait.pid ? worker : "it"} sleeps, or waits for something other than a lock or a child`,
          nextStep: "Read the task: a pause or a polling loop is the usual cause.",
        }
      );
  }
}

const OTHER: Partial<Record<NonNullable<Wait["detail"]> | "none", Advice>> = {
  playbook_busy: {
    summary: "no task runs, but the playbook computes, runs a program, or is short of CPU or memory",
    nextStep: "Let it run. A large inventory or many variables can take this long.",
  },
  playbook_polls: {
    summary: "no task runs, but the playbook keeps waking, as a plugin that polls does",
    nextStep: "Check what its inventory, lookup and callback plugins wait for.",
  },
  stopped: {
    summary: "a process of it is stopped",
    nextStep: "It goes on after SIGCONT, or when its debugger lets go.",
  },
  unreadable: {
    summary: "its processes cannot be read just now",
    nextStep: "If that lasts, run ansible-watchdog doctor.",
  },
};

function describeFinished(wait: Wait, module: string, run: RunIdentity): Advice {
  const { fate } = wait;
  const summary = `${module} has written its result, but has not exited`;
  const cure = commandFor("cure", wait, run);
  // The command obeys dry run too.
  const how = cure ? `: ${cure}${fate?.plan === "dry_run" ? " --force" : ""}` : ` with kill -9 ${wait.pid}`;
  const byHand = `Its result stands if you end it${how}`;
  switch (fate?.plan) {
    case "at_work":
      return {
        summary: `${summary}: ${fate.objection.replace(/^finished, but /, "")}`,
        nextStep: `It is not ended while that lasts. Its result stands, but that work is cut off, if you end it${how}`,
      };
    case "kill":
      return {
        summary,
        nextStep: `The watchdog ends it once it has shown no work for ${formatDuration(1000 * fate.afterSeconds)}. ${byHand}`,
      };
    case "one_look":
      return {
        summary,
        nextStep: `A watchdog that runs here, and not in dry run, ends it after ${formatDuration(1000 * fate.afterSeconds)} with no work. ${byHand}`,
      };
    case "dry_run":
      return { summary, nextStep: `It is not ended, because dry run is on. ${byHand}` };
    case "excluded":
      return { summary, nextStep: `It is not ended, because of --exclude-module. ${byHand}` };
    case "restless_off":
      return {
        summary,
        nextStep: `It is not ended, because it is restless and --restless-grace-period is off. ${byHand}`,
      };
    default:
      return {
        summary,
        nextStep: "The signal was refused or had no effect. Run ansible-watchdog doctor, and look for a stuck mount.",
      };
  }
}

function describeConnection({ peers = [], apiProxy, connection, silentSeconds = 0 }: Wait): string {
  const to = peers.map((peer) => (peer === apiProxy ? `the operator's API proxy (${peer})` : peer)).join(", ");
  if (connection === "connecting") return `an attempt to reach ${to} that has never connected`;
  if (connection === "moving") return `a connection to ${to} on which data is moving`;
  return `a connection to ${to}${connection === "silent" ? `, silent for ${formatDuration(1000 * silentSeconds)}` : ""}`;
}

function adviseOnConnection({ connection, apiProxy }: Wait): string {
  if (connection === "connecting") return "Check the address, and any firewall or NetworkPolicy on the way.";
  if (connection === "moving") return "It transfers or polls: check what the task waits for.";
  return apiProxy
    ? "Check what it asked of the API server: a watch or an exec can be silent for long."
    : "Check whether the other end is still working.";
}
