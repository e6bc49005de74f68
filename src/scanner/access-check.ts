import type { Proc } from "../ansible/processes/command-line.ts";
import { isPause, type ProcessIndex, toProgram } from "../ansible/processes/process-index.ts";
import { hasKind, isRunnerOrPlaybook } from "../ansible/processes/roles.ts";
import { isAlive } from "../linux/caches/process-table.ts";
import { attempt } from "../linux/errors.ts";
import type { Host } from "../linux/host.ts";
import {
  canRead,
  canSignal,
  kernelHasIoAndWchan,
  kernelNamesLockWaits,
  mountNamespace,
  procMatchesPidNamespace,
} from "../linux/proc/access.ts";
import { readOwner } from "../linux/proc/process.ts";
import type { AccessProblem } from "../model/events.ts";
import { NEVER } from "../model/scan.ts";

const MAX_TRIED = 50;
const RECHECK_MS = 60_000;

/** Checks that the watchdog can see, read and signal Ansible. The check is costly, so its result is cached. */
export class AccessCheck {
  /** Undefined until the kernel is known to have the files that show it. */
  canSeeLockWaits: boolean | undefined;
  private problem: AccessProblem | undefined;
  private checkedAt = NEVER;
  private changes = 0;
  private readonly checked = new WeakSet<Proc>();

  /** With `trySignal` off, no kill(2) call is made at all. */
  constructor(
    private readonly host: Host,
    private readonly processIndex: ProcessIndex,
    private readonly trySignal: boolean,
  ) {}

  /** `hasSeenOperator` proves that the namespace is shared, so finding no operator then means that it is down. */
  check(hasSeenOperator: boolean): AccessProblem | undefined {
    const changed = this.processIndex.changes !== this.changes;
    this.changes = this.processIndex.changes;
    if (this.host.monotonicMs() - this.checkedAt >= RECHECK_MS || (changed && this.mayDiffer())) {
      // A check that throws stays due.
      this.checkedAt = NEVER;
      this.problem = this.findKernelProblem() ?? this.findProblem();
      this.checkedAt = this.host.monotonicMs();
    }
    return hasSeenOperator && mayBeOperatorDown(this.problem) ? undefined : this.problem;
  }

  private mayDiffer(): boolean {
    const { runnersAndPlaybooks, table } = this.processIndex;
    const newcomers = [...runnersAndPlaybooks].filter((process) => !this.checked.has(process));
    return this.problem !== undefined || table.size < MAX_TRIED || this.checkEach(newcomers).some(Boolean);
  }

  private findKernelProblem(): AccessProblem | undefined {
    if (this.canSeeLockWaits) return undefined;
    if (!procMatchesPidNamespace(this.host)) return { problem: "foreign_proc" };
    if (!kernelHasIoAndWchan(this.host)) return { problem: "no_wchan" };
    this.canSeeLockWaits = kernelNamesLockWaits(this.host);
    return undefined;
  }

  private findProblem(): AccessProblem | undefined {
    const subjects = findSubjects(this.host, this.processIndex);
    const { rootPid, table } = this.processIndex;
    if (subjects.length === 0)
      return rootPid === undefined ? { problem: "alone", shared: isPause(table.get(1)) } : undefined;
    // Ansible and the operator must all be within reach. Until they show, any other container will do:
    // a pod may also have a proxy that runs as another user.
    const required = this.checkEach(
      subjects.filter((subject) => isRunnerOrPlaybook(subject) || hasKind(subject, "operator")),
    );
    if (required.length > 0) return required.find(Boolean);
    // Try the newest processes, since on a host the oldest are kernel threads.
    const problems: (AccessProblem | undefined)[] = [];
    for (const subject of subjects.slice(-MAX_TRIED)) {
      problems.push(...this.checkEach([subject]));
      if (problems.includes(undefined)) return undefined;
    }
    const [problem] = problems;
    // These may all be proxies, and a sidecar that took a proxy's uid would never see the operator.
    const isOfRoot = problem?.problem === "denied" && problem.subject?.pid === rootPid;
    return problem?.problem === "denied" && !isOfRoot ? { ...problem, subject: undefined, owner: undefined } : problem;
  }

  private checkEach(subjects: Proc[]): (AccessProblem | undefined)[] {
    const { host } = this;
    return subjects.flatMap((subject) => {
      this.checked.add(subject);
      const readable = canRead(host, subject.pid);
      // A process that has just exited shows neither access nor the lack of it.
      if (readable === undefined) return [];
      const access = { canRead: readable, canSignal: !this.trySignal || canSignal(host, subject.pid) };
      if (access.canRead && access.canSignal) return [undefined];
      const owner = attempt(() => readOwner(host, subject.pid));
      return [{ problem: "denied", subject: toProgram(subject), owner, self: host.self, ...access }];
    });
  }
}

/** Whether the problem is only that neither the operator nor Ansible is there. */
export function mayBeOperatorDown(access: AccessProblem | undefined): boolean {
  return access?.problem === "alone" || (access?.problem === "denied" && access.subject === undefined);
}

/** The processes that could be, or start, Ansible: all but the watchdog, its container and the pod's PID 1. */
function findSubjects(host: Host, processIndex: ProcessIndex): Proc[] {
  const { table, root } = processIndex;
  if (processIndex.rootPid !== undefined) {
    const candidates = [...(root ? table.subtree(root) : []), ...processIndex.ansible];
    return candidates.filter((other) => other.pid !== host.self.pid && isAlive(other) && processIndex.inScope(other));
  }
  const [self, init] = [table.get(host.self.pid), table.get(1)];
  const ownProcesses = new Set(
    self && [...table.subtree(self), ...processIndex.ancestors(self).filter(({ pid }) => pid === 1)],
  );
  // In a container, a process that shares the watchdog's mounts is a shell or a probe in the same container.
  const ownContainer = isPause(init) || hasKind(init, "watchdog") ? mountNamespace(host, host.self.pid) : undefined;
  return [...table.all()].filter((other) => {
    if (processIndex.ansible.has(other)) return true;
    if (ownProcesses.has(other) || !isAlive(other) || isPause(other) || hasKind(other, "watchdog")) return false;
    // Skip runc, which is still root on its way to a probe or a kubectl exec.
    if (other.stat.comm.startsWith("runc:[")) return false;
    return ownContainer === undefined || mountNamespace(host, other.pid) !== ownContainer;
  });
}
