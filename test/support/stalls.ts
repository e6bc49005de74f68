import { existsSync } from "node:fs";
import { until } from "./wait.ts";

const inModule = (mode) => (box, options) => box.reconcile(box.scenario(mode).tasks, options);

/** For each stall reason, a real reconcile that gets stuck in that way. `exit_hang` needs a dry run. */
export const STALLS = {
  exit_hang: inModule("hang_del"),
  module_child: inModule("work_child"),
  module_busy: inModule("work_busy"),
  module_lock: inModule("work_pool"),
  module_network: inModule("work_socket"),
  pipe_held: inModule("late_pipe"),
  worker_lock: (box, options) => box.reconcile([{ name: "Deadlock", deadlock: {} }], options),
  no_worker: async (box, options) => {
    const script = '#!/bin/sh\n: >"$AWX_ISOLATED_DATA_DIR/blocked"\nexec sleep 3600\n';
    const inventory = box.write("slow-inventory", script, 0o755);
    const run = await box.reconcile([{ debug: {} }], { ...options, env: { ANSIBLE_INVENTORY: inventory } });
    // An ended run is for the test to judge: it may have been aborted on its way here.
    await until("the inventory script", () => existsSync(`${run.artifacts}/blocked`) || run.exit !== undefined);
    return run;
  },
  other: (box, options) => box.reconcile([{ pause: { seconds: 3600 } }], options),
};
