import { readRunMetadata } from "../ansible/artifacts/extravars.ts";
import { readTaskState } from "../ansible/artifacts/task-state.ts";
import { parseArtifactsPath, toJobId } from "../ansible/command-line.ts";
import { parseResource } from "../ansible/resource.ts";
import { moduleLabel, readArtifactsVariable } from "../ansible/roles.ts";
import type { Host, Usage } from "../linux/host.ts";
import { resolveInRoot, rootOf } from "../linux/proc.ts";
import { seconds } from "../linux/time.ts";
import type { Hang, HangOutcome, Phase, RunIdentity, Sink } from "../model/events.ts";
import type { Module } from "./evidence.ts";

// The records of a hang, from its grace period to the module's end. Nothing here decides on a signal.

/** The record's task and usage figures may hold up the signal for this long. */
const DETAILS_WITHIN_MS = 1000;

interface HangDetails {
  run?: RunIdentity;
  usage?: Usage;
}

type Grounds = Pick<Hang, "by" | "forced" | "proof" | "action" | "forks" | "pending"> & Partial<Pick<Hang, "kind">>;

export class HangLog {
  constructor(private readonly emit: Sink) {}

  /** Call after each decision. */
  progress(module: Module): void {
    const { decision, cure } = module;
    const phase = phaseOf(module);
    if ((decision.gate === "grace" || decision.gate === "hung") && cure.phase !== phase) {
      cure.phase = phase;
      this.emit({ event: "grace_started", module: moduleLabel(module.process), phase });
    }
  }

  hang(module: Module, { run, usage }: HangDetails, { by, forced, ...grounds }: Grounds): void {
    const { process, evidence, stackReading, cure, wchan, readAt, foundAt } = module;
    const about = {
      module: moduleLabel(process),
      pid: process.pid,
      phase: phaseOf(module),
      where: stackReading?.stack?.where,
    };
    const identity = { ...about, ...run, by, forced };
    this.emit({
      event: "hang",
      ...identity,
      repeated: cure.logged !== undefined,
      launch: evidence.launch,
      resultWritten: evidence.stdout === "written",
      payloadDirectory: evidence.payload,
      kind: undefined,
      ...grounds,
      wchan,
      idleSeconds: seconds(evidence.idleMs),
      threads: process.stat.threads,
      ...usage,
      stack: stackReading?.stack?.threads,
    });
    cure.logged = identity;
    cure.hungSince ??= (readAt ?? foundAt) - evidence.idleMs;
  }

  /** Logs a hang that gets no signal, once. */
  spare(module: Module, details: HangDetails, grounds: Grounds, why: HangOutcome): void {
    if (module.cure.logged) return;
    this.hang(module, details, grounds);
    this.outcome(module, why);
  }

  outcome({ cure }: Module, outcome: HangOutcome, error?: string): void {
    if (!cure.logged || cure.outcomes.includes(outcome)) return;
    cure.outcomes.push(outcome);
    this.emit({ event: "hang_outcome", ...cure.logged, outcome, error });
  }

  end(module: Module, now: number): void {
    const { logged, signalledAt, hungSince = now } = module.cure;
    this.outcome(module, signalledAt === undefined ? "gone" : "killed");
    if (logged && !logged.forced) this.emit({ event: "hang_over", durationSeconds: seconds(now - hungSince) });
  }
}

export function phaseOf({ signs }: Module): Phase {
  return signs.isFinalizing ? "finalization" : "shutdown";
}

/** Leaves out what cannot be read in time. */
export async function readHangDetails(host: Host, { process: { pid } }: Module): Promise<HangDetails> {
  const details: HangDetails = {};
  const readUsage = async (): Promise<void> => {
    details.usage = await host.usage(pid);
  };
  // A module inherits the path of its run's artifacts, which names the resource and the job.
  const readRunIdentity = async (): Promise<void> => {
    const artifactsDir = readArtifactsVariable(host, pid) ?? "";
    const { directory = "", ident } = parseArtifactsPath(artifactsDir) ?? {};
    if (ident === undefined) return;
    const resource = parseResource(directory);
    details.run = { resource, job: toJobId(ident) };
    const runDir = resolveInRoot(host, rootOf(pid), artifactsDir);
    if (runDir === undefined) return;
    details.run.uid = resource && readRunMetadata(host, runDir, resource)?.uid;
    details.run.task = (await readTaskState(host, runDir))?.task;
  };
  await Promise.race([Promise.allSettled([readUsage(), readRunIdentity()]), host.sleep(DETAILS_WITHIN_MS)]);
  return details;
}
