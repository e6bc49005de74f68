import type { Proc } from "../ansible/command.ts";
import { hasKind, leadsRun } from "../ansible/roles.ts";
import type { Program } from "../detect/stall.ts";
import { canRead, canSignal, kernelReportsWchan, mountNamespace, procIsOurs } from "../proc/access.ts";
import { attempt } from "../proc/files.ts";
import { readOwner } from "../proc/process.ts";
import { isAlive } from "../proc/table.ts";
import { isPause } from "./census.ts";
import type { Inventory } from "./inventory.ts";
import { toProgram } from "./waits.ts";

const MAX_TRIED = 50;
const RECHECK_MS = 60_000;

export interface Refusal {
  problem: "denied";
  subject: Program;
  owner: { uid: number; gid: number } | undefined;
  canRead: boolean;
  canSignal: boolean;
}

/** Why the watchdog cannot do its job. */
export type Blindness = { problem: "foreign_proc" | "no_wchan" | "alone" } | Refusal;

/** `checkSight` for every scan. It goes through the whole table, so it is repeated only when the answer may differ. */
export class SightCheck {
  private blindness: Blindness | undefined;
  private checkedAt = Number.NEGATIVE_INFINITY;
  private changes = 0;
  private readonly checked = new WeakSet<Proc>();

  constructor(private readonly inventory: Inventory) {}

  check(): Blindness | undefined {
    const { inventory } = this;
    const changed = inventory.changes !== this.changes;
    this.changes = inventory.changes;
    if ((changed && this.mayDiffer()) || performance.now() - this.checkedAt >= RECHECK_MS) {
      this.blindness = checkSight(inventory, true);
      this.checkedAt = performance.now();
    }
    return this.blindness;
  }

  private mayDiffer(): boolean {
    const { ansible, table } = this.inventory;
    const newcomers = [...ansible].filter((process) => leadsRun(process) && !this.checked.has(process));
    for (const process of newcomers) this.checked.add(process);
    if (this.blindness || table.size < MAX_TRIED) return true;
    return newcomers.some(({ pid }) => canRead(pid) === false || !canSignal(pid));
  }
}

/** With `trySignal` off it makes no kill(2) call at all. */
export function checkSight(inventory: Inventory, trySignal: boolean): Blindness | undefined {
  if (!procIsOurs()) return { problem: "foreign_proc" };
  if (!kernelReportsWchan()) return { problem: "no_wchan" };
  const tryEach = (subjects: Proc[]): (Refusal | undefined)[] =>
    subjects.flatMap((subject) => {
      const readable = canRead(subject.pid);
      // One that has just gone shows neither access nor the lack of it.
      if (readable === undefined) return [];
      const access = { canRead: readable, canSignal: !trySignal || canSignal(subject.pid) };
      if (access.canRead && access.canSignal) return [undefined];
      const owner = attempt(() => readOwner(subject.pid));
      return [{ problem: "denied", subject: toProgram(subject), owner, ...access }];
    });
  const subjects = findSubjects(inventory);
  if (subjects.length === 0) return inventory.rootPid === undefined ? { problem: "alone" } : undefined;
  // Ansible and the operator must all be within reach. Until they show, any other container will do:
  // a pod may also have a proxy that runs as another user.
  const needed = tryEach(subjects.filter((subject) => leadsRun(subject) || hasKind(subject, "operator")));
  if (needed.length > 0) return needed.find(Boolean);
  // The newest: on a host, the oldest are the kernel's.
  const others = tryEach(subjects.slice(-MAX_TRIED));
  return others.every(Boolean) ? others[0] : undefined;
}

/** The processes that could be, or start, Ansible: not we, our own container or the pod's PID 1. */
function findSubjects(inventory: Inventory): Proc[] {
  const { table, root } = inventory;
  if (inventory.rootPid !== undefined) {
    const candidates = [...(root ? table.subtree(root) : []), ...inventory.ansible];
    return candidates.filter((other) => other.pid !== process.pid && isAlive(other) && inventory.inScope(other));
  }
  const [self, init] = [table.get(process.pid), table.get(1)];
  const ours = new Set(self && [...table.subtree(self), ...inventory.ancestors(self).filter(({ pid }) => pid === 1)]);
  // In a container, whatever shares our mounts is a shell or a probe of our own.
  const ownContainer = isPause(init) || hasKind(init, "watchdog") ? mountNamespace(process.pid) : undefined;
  return [...table.all()].filter((other) => {
    if (inventory.ansible.has(other)) return true;
    if (ours.has(other) || !isAlive(other) || isPause(other) || hasKind(other, "watchdog")) return false;
    // runc, still as root, on its way to a probe or a kubectl exec.
    if (other.stat.comm.startsWith("runc:[")) return false;
    return ownContainer === undefined || mountNamespace(other.pid) !== ownContainer;
  });
}
