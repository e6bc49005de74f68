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
  no_worker: (box, options) => {
    const inventory = box.write("slow-inventory", "#!/bin/sh\nexec sleep 3600\n", 0o755);
    return box.reconcile([{ debug: {} }], { ...options, env: { ANSIBLE_INVENTORY: inventory } });
  },
  other: (box, options) => box.reconcile([{ pause: { seconds: 3600 } }], options),
};
