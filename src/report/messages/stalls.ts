import { resourceSelector } from "../../ansible/resource.ts";
import type { RunIdentity } from "../../model/events.ts";
import type { Wait } from "../../model/wait.ts";
import { type Advice, count, formatDuration, nameProgram } from "./format.ts";

// What a run waits for, and what to do about it. The log, /status, ps and Kubernetes Events share these sentences.

export function describeWait(wait: Wait, run: RunIdentity): Advice {
  const { summary, nextStep } = describeReason(wait, run);
  const percent = Math.round(100 * (wait.cpuThrottled ?? 0));
  const throttled = percent > 0 ? `; the container hits its CPU limit ${percent}% of the time` : "";
  // The advice on the CPU limit goes first, so that a command to paste stays last.
  const raiseLimit = throttled && "If the run is only slow, raise the container's CPU limit. ";
  return { summary: summary + describeHosts(wait) + throttled, nextStep: raiseLimit + nextStep };
}

function describeHosts({ hosts, answered }: Wait): string {
  if (!hosts || (!answered && hosts.join() === "localhost")) return "";
  return answered
    ? `; ${hosts.join(", ")} did not answer, though other hosts did`
    : `; the task has not ended on ${hosts.join(", ")}`;
}

/** The command to paste into a shell. Undefined unless the run has a name that is safe there without quoting. */
export function commandFor(
  command: "abort" | "cure" | "history" | "ps",
  { resource, job }: RunIdentity,
  wait?: Wait,
): string | undefined {
  // A run that has lost its runner shares its resource with the operator's retry, so it goes by its job id.
  const selector = resource && wait?.reason !== "no_runner" ? resourceSelector(resource) : job;
  return selector && /^\w[\w./:-]*$/.test(selector) ? `ansible-watchdog ${command} ${selector}` : undefined;
}

/** What else waits for a stalled run. The operator never has two runs of one resource. */
export function describeHeldUp({
  resource,
  finalizer,
  reason,
}: RunIdentity & Wait & { finalizer?: boolean }): string | undefined {
  if (finalizer) return "the resource is being deleted, and stays until this run, its finalizer, succeeds";
  return resource && reason !== "no_runner"
    ? "changes to the resource, and its deletion, wait for this run"
    : undefined;
}

export function nameModule(name: string | undefined, pid: number | undefined): string {
  return `${name === "unknown" ? "a pipelined module" : `module ${name}`} (pid ${pid})`;
}

function describeReason(wait: Wait, run: RunIdentity): Advice {
  const abort = commandFor("abort", run, wait);
  const subject = wait.module ? nameModule(wait.module, wait.pid) : `the Ansible worker (pid ${wait.pid})`;
  const program = wait.program && nameProgram(wait.program);
  // Only an operator retries a run.
  const afterAbort = run.resource
    ? ". The operator then starts again from the first task, so the playbook must be safe to repeat"
    : ", which then fails";
  const endRun = abort ? `end the run${afterAbort}: ${abort}` : "kill ansible-playbook and its workers.";
  if (wait.detail === "result_not_seen") return describeResultNotSeen(wait, subject, run);
  if (wait.detail === "turbo_server") {
    return {
      summary: `${subject} waits for a turbo-mode server${wait.program ? ` (pid ${wait.program.pid})` : ""}, which runs the task`,
      nextStep:
        "Check what that server waits for. The server outlives the run, so ending the run would neither stop the task nor free the next run. Turbo mode is deprecated: consider turning it off.",
    };
  }
  switch (wait.reason) {
    case "exit_hang":
      return describeExitHang(wait, subject, run);
    case "no_runner":
      return {
        summary:
          "the run's ansible-runner was killed, but its playbook is still running, perhaps at the same time as the operator's retry",
        nextStep: `Nothing will read this playbook's result.${abort ? ` To end it: ${abort}` : ""}`,
      };
    case "retrying":
      return {
        summary: `the task is retrying in an "until" loop, and has failed ${count(wait.attempts ?? 0, "attempt")} so far`,
        nextStep: "Check why the task's condition is not met. The task repeats until it is, or its retries run out.",
      };
    case "prompt":
      return {
        summary: `${program ?? 'the "pause" task'} waits for input on its terminal, which nobody can type there`,
        nextStep: `Supply the password or the answer in advance, or remove the prompt. Then ${endRun}`,
      };
    case "starting":
      return describeStarting(wait, endRun);
    case "pipe_held":
      return {
        summary: `${wait.module ? subject : "the task"} waits for a command's stdout or stderr to close, but ${program} still holds it open`,
        nextStep: "The task continues when that process exits. To prevent this, redirect its output, or use async.",
      };
    case "module_child":
    case "worker_child":
      return {
        summary: `${subject} waits for its child ${program}${wait.peers ? `, which has ${describeConnection(wait)}` : ""}`,
        nextStep: `${wait.peers ? adviseOnConnection(wait) : "Check what that program waits for."} Ending the program fails the task.`,
      };
    case "module_busy":
    case "worker_busy":
      return {
        summary: `${subject} is working${wait.module || wait.peers ? "" : " in a plugin or a template"}: ${wait.connection === "moving" ? `it has ${describeConnection(wait)}` : "it does I/O or uses CPU"}`,
        nextStep:
          "Let the task run, unless it is in an endless loop. If it is normally this slow, raise --stall-after.",
      };
    case "module_lock":
      return describeModuleLock(wait, subject, run);
    case "module_network":
    case "worker_network":
      if (wait.detail === "polls") {
        const silence = wait.connection === "silent" && formatDuration(1000 * (wait.silentSeconds ?? 0));
        return {
          summary: `${subject} polls for something that is not ready: it sleeps between requests to ${namePeers(wait)}${silence ? `, which last answered ${silence} ago` : ""}`,
          nextStep: "Check the state of what the task waits for. The task ends when that is ready, or at its timeout.",
        };
      }
      return {
        summary: `${subject} seems to wait for the network: it has ${describeConnection(wait)}`,
        nextStep: `${adviseOnConnection(wait)} Ending the process fails the task.`,
      };
    case "worker_lock":
      return {
        summary: `${subject} waits on a lock, and none of its threads, children or modules is at work: usually a deadlock`,
        nextStep: `If nothing changes, ${endRun}`,
      };
    case "no_worker":
      return wait.detail === "worker_lost"
        ? {
            summary: "the task's worker ended without a result, and the playbook still waits for that result",
            nextStep: `The result will never come, so ${endRun}`,
          }
        : {
            summary:
              "no task is running: ansible-playbook is idle with no worker, or ansible-runner has outlived its playbook",
            nextStep: `Check the inventory, and any vars or callback plugins. If nothing changes, ${endRun}`,
          };
    case "other":
      return describeOther(wait, wait.pid ? subject : "the run");
  }
}

function describeStarting(wait: Wait, endRun: string): Advice {
  const summary = `no playbook is running: the run still waits for ${wait.program && nameProgram(wait.program)}`;
  if (wait.peers)
    return { summary: `${summary}, which has ${describeConnection(wait)}`, nextStep: adviseOnConnection(wait) };
  if (wait.detail !== "program_busy")
    return {
      summary: `${summary}, which is idle`,
      nextStep: `Check what that program waits for. If nothing changes, ${endRun}`,
    };
  return {
    summary: `${summary}, which does I/O or uses CPU`,
    nextStep: wait.where?.includes("ptyprocess")
      ? "ansible-runner closes every possible file descriptor before it starts a playbook. Lower the container's limit on open files."
      : "Let the program run, unless it is in an endless loop. If it is normally this slow, raise --stall-after.",
  };
}

function describeOther(wait: Wait, subject: string): Advice {
  switch (wait.detail) {
    case "playbook_busy":
      return {
        summary: "no task is running, but ansible-playbook is using CPU, running a program, or short of CPU or memory",
        nextStep: "Let the playbook run. A large inventory or many variables can take this long.",
      };
    case "playbook_network":
      return {
        summary: `no task is running, but the playbook has ${describeConnection(wait)}`,
        nextStep: `An inventory, lookup or callback plugin is the usual cause. ${adviseOnConnection(wait)}`,
      };
    case "playbook_polls":
      return {
        summary: "no task is running, but the playbook keeps waking up, as it does when a plugin polls for something",
        nextStep: "Check what the playbook's inventory, lookup and callback plugins wait for.",
      };
    case "stopped":
      return {
        summary: "one of the run's processes is stopped, by a signal or a debugger",
        nextStep: "Send that process SIGCONT, or detach the debugger that holds it.",
      };
    case "unreadable":
      return {
        summary: "the watchdog cannot read the run's processes just now",
        nextStep: "If that lasts, run: ansible-watchdog doctor",
      };
    default:
      return {
        summary: `${subject} sleeps, or waits for something other than a lock, a child or a connection`,
        nextStep: "Read the task. A pause, a wait_for or another polling loop is the usual cause.",
      };
  }
}

function describeResultNotSeen(wait: Wait, module: string, run: RunIdentity): Advice {
  const command = commandFor("cure", run, wait) ?? `kill -9 ${wait.pid}`;
  return {
    summary: `${module} has probably finished, but has not exited: its payload directory is gone, but it was not seen to write a result`,
    nextStep: `Ansible removes that temporary directory when a module's code ends, but something else may have deleted it. Without proof, the sidecar will not end the module. To end it yourself: ${command}`,
  };
}

function describeModuleLock(wait: Wait, module: string, run: RunIdentity): Advice {
  const ps = commandFor("ps", run, wait) ?? "ansible-watchdog ps";
  const guess = wait.connection === "moving" ? "is probably just slow" : "may be slow or deadlocked";
  return {
    summary: `${module} waits on a lock or for its threads, and may not have finished its work${wait.peers ? `; it has ${describeConnection(wait)}` : ""}`,
    nextStep: `The module ${guess}. "${ps}" shows ${wait.where ? "its Python stack" : "its processes"}. Ending the module may fail the task.`,
  };
}

const NOT_ENDED_BECAUSE = {
  dry_run: "dry run is on",
  excluded: "--exclude-module applies to it",
  restless_off: "--restless-grace-period is off, and the module still wakes up or may have work pending",
};

function describeExitHang(wait: Wait, module: string, run: RunIdentity): Advice {
  const { killPlan = { plan: "failed" } } = wait;
  const summary = `${module} has written its result, but has not exited`;
  if (killPlan.plan === "failed") {
    const nextStep = 'SIGKILL was refused or had no effect. Run "ansible-watchdog doctor", and look for a stuck mount.';
    return { summary, nextStep };
  }
  const cure = commandFor("cure", run, wait);
  // The cure command obeys dry run too.
  const command = cure ? `${cure}${killPlan.plan === "dry_run" ? " --force" : ""}` : `kill -9 ${wait.pid}`;
  if (killPlan.plan === "at_work") {
    return {
      summary: `${summary}: ${killPlan.objection}`,
      nextStep: `The sidecar never ends a module that may be at work. If that work does not matter, end the module yourself, and the task keeps its result: ${command}`,
    };
  }
  const plan =
    killPlan.plan === "kill"
      ? `Unless dry run is on, the sidecar ends the module once it has been idle for ${formatDuration(1000 * killPlan.afterSeconds)}`
      : `The sidecar does not end it, because ${NOT_ENDED_BECAUSE[killPlan.plan]}`;
  return { summary, nextStep: `${plan}. The task keeps its result if you end the module yourself: ${command}` };
}

function namePeers({ peers = [], apiProxy }: Wait): string {
  return peers.map((peer) => (peer === apiProxy ? `the operator's API proxy (${peer})` : peer)).join(", ");
}

function describeConnection(wait: Wait): string {
  const { connection, silentSeconds = 0 } = wait;
  const to = namePeers(wait);
  if (connection === "connecting") return `an attempt to reach ${to} that has never connected`;
  if (connection === "moving") {
    const last = silentSeconds >= 1 ? `, last ${formatDuration(1000 * silentSeconds)} ago` : "";
    return `a connection to ${to} on which data is moving${last}`;
  }
  return `a connection to ${to}${connection === "silent" ? `, silent for ${formatDuration(1000 * silentSeconds)}` : ""}`;
}

function adviseOnConnection({ connection, apiProxy }: Wait): string {
  if (connection === "connecting") return "Check the address, and any firewall or NetworkPolicy on the way.";
  if (connection === "moving")
    return apiProxy
      ? "This is usually polling of the API server for an object that is not ready. Check that object's status."
      : "This is a long transfer, or polling for something that is not ready. Check the other end.";
  return apiProxy
    ? "Check what the task asked of the API server: a watch or an exec can be silent for a long time."
    : "Check whether the other end is still working.";
}
