/** In order: the first that fits wins. */
export const STALL_REASONS = [
  "exit_hang",
  "module_child",
  "module_busy",
  "module_lock",
  "module_network",
  "pipe_held",
  "worker_lock",
  "no_worker",
  "other",
] as const;

export type StallReason = (typeof STALL_REASONS)[number];

export interface Program {
  pid: number;
  name: string;
}

/** What a run waits for. */
export interface Wait {
  reason: StallReason;
  /** The module or worker in question. */
  pid?: number;
  module?: string;
  /** The module's child, or the process that holds the pipe. */
  program?: Program;
  peers?: string[];
}

export interface ModuleFacts {
  pid: number;
  name: string;
  finished: boolean;
  idle: boolean;
  child: Program | undefined;
  busy: boolean;
  onFutex: boolean;
  /** A function, since looking is dear. */
  peers(): string[];
}

export interface WorkerFacts {
  pid: number;
  hasModule: boolean;
  onFutex: boolean;
}

export interface RunFacts {
  modules: ModuleFacts[];
  workers: WorkerFacts[];
  pipeHolder(): Program | undefined;
}

export function explainWait({ modules, workers, pipeHolder }: RunFacts): Wait {
  const rules: [StallReason, (module: ModuleFacts) => boolean][] = [
    ["exit_hang", (module) => module.idle],
    ["module_child", (module) => module.child !== undefined],
    ["module_busy", (module) => module.busy],
    ["module_lock", (module) => module.onFutex && !module.finished],
    ["module_network", (module) => module.peers().length > 0],
  ];
  for (const [reason, fits] of rules) {
    const module = modules.find(fits);
    if (!module) continue;
    const wait: Wait = { reason, pid: module.pid, module: module.name };
    if (reason === "module_child") wait.program = module.child;
    if (reason === "module_network") wait.peers = module.peers();
    return wait;
  }
  const program = pipeHolder();
  if (program) return { reason: "pipe_held", program };
  const locked = workers.find((worker) => worker.onFutex && !worker.hasModule);
  if (locked) return { reason: "worker_lock", pid: locked.pid };
  return { reason: workers.length === 0 ? "no_worker" : "other" };
}

/** A duration with exceptions by Kind. Infinity is off. */
export interface PerKind {
  defaultMs: number;
  /** Keys are lower case. */
  kinds: ReadonlyMap<string, number>;
}

export function thresholdMs(setting: PerKind, kind: string | undefined): number {
  return setting.kinds.get(kind?.toLowerCase() ?? "") ?? setting.defaultMs;
}
