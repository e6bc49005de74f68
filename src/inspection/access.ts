import { byStartTime, isAlive, type Proc, type ProcessTable, toProgram } from "../ansible/process-table.ts";
import { hasKind, isPause, isRunnerOrPlaybook, type Scope } from "../ansible/roles.ts";
import { attempt, type Host, isDenied, unlessGone } from "../linux/host.ts";
import { isFutex, listPids, readIo, readOwner, readStat, readWchan } from "../linux/proc.ts";
import { procMatchesPidNamespace } from "../linux/signal.ts";
import type { AccessProblem } from "../model/events.ts";

// Checks that the watchdog can see, read and signal Ansible.

const MAX_TRIED = 50;
/** A native sidecar starts before the other containers, and ends after them. */
const ALONE_AFTER_MS = 10_000;

export interface Access {
  problem: AccessProblem | undefined;
  /** Since when the watchdog has had one problem or another. */
  since: number;
  /** The problems that have lasted long enough to be logged since then. */
  lasting: readonly string[];
  /** The kernel does not name a wait on a lock in /proc/PID/wchan. */
  lacksLockWaits: boolean;
  /** An operator proves that the namespace is shared, so finding none later means that it is down. */
  hasSeenOperator: boolean;
}

interface AccessSources {
  host: Host;
  table: ProcessTable;
  scope: Scope;
  trySignal: boolean;
  signalError: string | undefined;
  hasSeenOperator: boolean;
  now: number;
}

export function checkAccess(sources: AccessSources, last: Access | undefined): Access {
  const { host, hasSeenOperator, signalError, now } = sources;
  const ofKernel = findKernelProblem(host);
  const found = ofKernel ?? findProblem(sources);
  const mayBeDown = found?.problem === "alone" || (found?.problem === "denied" && found.subject === undefined);
  const ofTrial = signalError === undefined ? undefined : ({ problem: "no_signal", error: signalError } as const);
  const problem = (hasSeenOperator && mayBeDown ? undefined : found) ?? ofTrial;
  const lacksLockWaits = !ofKernel && !kernelNamesLockWaits(host);
  if (!problem) return { problem, since: now, lasting: [], lacksLockWaits, hasSeenOperator };

  const since = last?.problem ? last.since : now;
  const mayBeTransient = (problem.problem === "alone" ? problem.shared : mayBeDown) && now - since < ALONE_AFTER_MS;
  // A denial counts once for each owner, and not for each new run of an operator that cannot be read.
  const key = problem.problem === "denied" ? `${problem.owner?.uid}:${problem.owner?.gid}` : problem.problem;
  const lasting = [...new Set([...(last?.lasting ?? []), ...(mayBeTransient ? [] : [key])])];
  return { problem, since, lasting, lacksLockWaits, hasSeenOperator };
}

function findKernelProblem(host: Host): AccessProblem | undefined {
  if (!procMatchesPidNamespace(host)) return { problem: "foreign_proc" };
  // Without these two files no module can be read, so none is ever ended.
  const hasFiles = unlessGone(() => [readIo(host, host.self.pid), readWchan(host, host.self.pid)]);
  return hasFiles ? undefined : { problem: "no_wchan" };
}

/** Some of Node's own threads always wait on a lock. Kernels before 5.16 name only some waits, or none. */
function kernelNamesLockWaits(host: Host): boolean {
  return listPids(host, "/proc/self/task").some((tid) => isFutex(unlessGone(() => readWchan(host, tid)) ?? ""));
}

function findProblem(sources: AccessSources): AccessProblem | undefined {
  const { table, scope } = sources;
  // Ansible and the operator must all be within reach.
  const required = table
    .all()
    .filter(
      (process) => (isRunnerOrPlaybook(process) || hasKind(process, "operator")) && scope.includes(table, process),
    )
    .flatMap((process) => tryProcess(sources, process));
  if (required.length > 0) return required.find((result) => result !== "ok");

  // Until they show, any other container will do: a pod may also have a proxy that runs as another user.
  let denied: Denied | undefined;
  for (const process of findOthers(sources)) {
    const [result] = tryProcess(sources, process);
    if (result === "ok") return undefined;
    denied ??= result;
  }
  if (!denied) return scope.rootPid === undefined ? { problem: "alone", shared: isPause(table.get(1)) } : undefined;
  // These may all be proxies, and a sidecar that took a proxy's uid would never see the operator.
  return denied.subject?.pid === scope.rootPid ? denied : { ...denied, subject: undefined, owner: undefined };
}

type Denied = Extract<AccessProblem, { problem: "denied" }>;

/** Empty for a process that has just exited, which shows neither access nor the lack of it. */
function tryProcess({ host, trySignal }: AccessSources, process: Proc): ("ok" | Denied)[] {
  const { pid } = process;
  // A denied wchan reads as 0 with no error, so io is tried instead.
  const readError = findError(() => [readIo(host, pid), host.readLink(`/proc/${pid}/root`)]);
  // The /proc files of an exiting process pass to root, so a denial then proves nothing.
  if (readError && (!isDenied(readError) || attempt(() => readStat(host, pid).exiting) !== false)) return [];
  const [canRead, canSignal] = [!readError, !trySignal || !isDenied(findError(() => host.signal(pid, 0)))];
  if (canRead && canSignal) return ["ok"];
  const owner = attempt(() => readOwner(host, pid));
  return [{ problem: "denied", subject: toProgram(process), owner, self: host.self, canRead, canSignal }];
}

function findError(call: () => unknown): unknown {
  try {
    call();
    return undefined;
  } catch (error) {
    return error;
  }
}

/** Some of the processes that could start Ansible: any but the watchdog, its container and the pod's PID 1. */
function* findOthers({ host, table, scope }: AccessSources): Generator<Proc> {
  if (scope.rootPid !== undefined) {
    const root = scope.findRoot(table);
    yield* (root ? table.subtree(root) : []).filter(({ pid }) => pid !== host.self.pid).slice(0, MAX_TRIED);
    return;
  }
  const [self, init] = [table.get(host.self.pid), table.get(1)];
  const own = self ? [...table.subtree(self), ...table.ancestors(self).filter(({ pid }) => pid === 1)] : [];
  const mountsOf = (pid: number): string | undefined => attempt(() => host.readLink(`/proc/${pid}/ns/mnt`));
  // In a container, a process that shares the watchdog's mounts is a shell or a probe in the same container.
  const ownMounts = isPause(init) || hasKind(init, "watchdog") ? mountsOf(host.self.pid) : undefined;
  let tried = 0;
  // The newest come first, since on a host the oldest are kernel threads.
  for (const other of table.all().toSorted(byStartTime).reverse()) {
    if (own.includes(other) || !isAlive(other) || isPause(other) || hasKind(other, "watchdog")) continue;
    // runc is still root on its way to a probe or a kubectl exec.
    if (other.stat.comm.startsWith("runc:[") || (ownMounts !== undefined && mountsOf(other.pid) === ownMounts))
      continue;
    if (++tried > MAX_TRIED) return;
    yield other;
  }
}
