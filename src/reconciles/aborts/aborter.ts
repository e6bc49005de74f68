import { toProgram } from "../../ansible/processes/process-index.ts";
import { withoutSshTransports } from "../../ansible/processes/ssh-transports.ts";
import type { Modules } from "../../hangs/module.ts";
import type { Host } from "../../linux/host.ts";
import { kill } from "../../linux/signal.ts";
import type { Program } from "../../model/wait.ts";
import type { Run } from "../runs/run.ts";
import { findTempDirectories, type Readers, removeTempDirectories, type TempDirectory } from "./temp-directories.ts";

/** Ends whole runs, for --abort-after and for the `abort` command. */
export class Aborter {
  private readonly tempDirectories = new Map<string, TempDirectory[]>();

  constructor(
    private readonly host: Host,
    private readonly readers: Readers,
  ) {}

  /**
   * Signals all that is left of a run, and is repeated after each scan until there are no `survivors`.
   * Parents go first, so that none reacts to a child's death: a playbook would start its `rescue`, and a runner exit 0.
   */
  end(
    runId: string,
    state: { runs: ReadonlyMap<string, Run>; modules: Modules },
  ): { survivors: Program[]; removed: string[] } {
    const { host, readers } = this;
    const tree = readers.trees.get(runId);
    const remains = withoutSshTransports(host, readers.processIndex, tree ? readers.trees.remains(tree) : []);
    const payloadOnStack = state.runs.get(runId)?.waiting?.stack?.stack?.payload;
    const directories =
      this.tempDirectories.get(runId) ??
      findTempDirectories(host, remains, { readers, modules: state.modules, payloadOnStack });
    this.tempDirectories.set(runId, directories);
    const survivors = remains.filter(({ pid, stat }) => kill(host, pid, stat.startMs).result !== "gone").map(toProgram);
    if (survivors.length > 0) return { survivors, removed: [] };
    const removed = removeTempDirectories(host, directories);
    this.forget(runId);
    return { survivors, removed };
  }

  /** Releases the directories that are held for aborts that were given up. */
  keepOnly(runIds: { has(id: string): boolean }): void {
    for (const id of this.tempDirectories.keys()) if (!runIds.has(id)) this.forget(id);
  }

  private forget(runId: string): void {
    for (const { parent } of this.tempDirectories.get(runId) ?? []) parent.release();
    this.tempDirectories.delete(runId);
  }
}
