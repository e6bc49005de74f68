import type { Resource } from "../../ansible/resource.ts";
import type { Activity } from "../../linux/proc/activity.ts";
import type { Socket } from "../../linux/proc/sockets.ts";
import type { Program } from "../../model/wait.ts";

/** A run as one scan read it: an ansible-runner, or a playbook with no runner above it. */
export interface RunSample {
  id: string;
  pid: number;
  resource: Resource | undefined;
  job: string | undefined;
  operatorId: string | undefined;
  /** `lost` for a playbook that has outlived its runner. */
  runner: "alive" | "lost" | "none";
  startedWallMs: number;
  /** When the run's last event was written, if it has events. */
  eventMs: number | undefined;
  /** The start of the newest playbook or worker, since boot and by the wall clock. */
  workerStartMs: number;
  workerStartWallMs: number;
  /** For a run with no events: changes with each new worker or module. */
  processSignature: string;
  /** A process has started or ended since the last scan. */
  membersChanged: boolean;
  lostProcess: boolean;
  cpuMs: number;
  memoryBytes: number;
  /** Read only while the run makes no progress, or for a detailed scan. */
  wait: WaitSample | undefined;
}

export interface WaitSample {
  /** A read failed, so nothing here can be trusted. */
  unreadable: boolean;
  modules: WaitingProcess[];
  /** The live workers with no module under them. */
  workers: Worker[];
  /** Set if the run has no live worker at all. */
  mainProcess: MainProcess | undefined;
  pipeHolder: { waiter: Program; holder: Program } | undefined;
  terminalReader: NamedProcess | undefined;
  apiProxy: string | undefined;
}

export interface NamedProcess {
  id: string;
  program: Program;
  isPython: boolean;
}

export interface WaitingProcess {
  id: string;
  pid: number;
  stopped: boolean;
  child: Program | undefined;
  /** The connections of the process and its descendants. */
  connections: Socket[];
  /** The process has a connection, but sleeps on a timer and waits for no data. */
  sleepsBetweenRequests: boolean;
}

export interface Worker extends WaitingProcess {
  sshHost: string | undefined;
  activity: Activity;
  /** Every thread of the worker waits on a futex. */
  allOnFutex: boolean;
}

/** The playbook with its descendants, or the runner if there is no playbook. */
export interface MainProcess {
  id: string;
  pid: number;
  isPlaybook: boolean;
  activity: Activity;
  majorFaults: number;
  connections: Socket[];
  /** The playbook has been seen with a worker. */
  hadWorker: boolean;
  /** Set if the run has had no playbook: the newest process under the runner, or else the runner. */
  beforePlaybook: NamedProcess | undefined;
}
