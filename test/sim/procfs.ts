// What the kernel and the helper programs would print of a simulated machine.

const SS_STATES = {
  "01": "ESTAB",
  "02": "SYN-SENT",
  "04": "FIN-WAIT-1",
  "05": "FIN-WAIT-2",
  "08": "CLOSE-WAIT",
  "09": "LAST-ACK",
  "0B": "CLOSING",
};

const ticks = (ms) => Math.floor(ms / 10);
const io = ({ read, written }) => `rchar: ${read}\nwchar: ${written}\nsyscr: 0\nsyscw: 0\n`;
const status = (process, { state, sleeps, preemptions = 0 }) =>
  `Name:\tx\nState:\t${state}\nUid:\t${process.uid ?? 1001}\t1001\nGid:\t0\t0\nThreads:\t${process.threads.length}\nRssAnon:\t${process.residentBytes / 2048} kB\nCpus_allowed_list:\t0-1\nvoluntary_ctxt_switches:\t${sleeps}\nnonvoluntary_ctxt_switches:\t${preemptions}\n`;

function stat({
  pid,
  argv,
  ppid,
  forked,
  threads,
  cpuMs,
  majorFaults,
  startMs,
  residentBytes,
  reapedChild,
  sigint,
  isThread,
}) {
  const comm = (argv[0] ?? "exec").split("/").at(-1);
  const flags = forked ? 0x40 : 0;
  const pages = residentBytes / 4096;
  return `${pid} (${comm}) ${threads[0].state} ${ppid} 0 0 0 0 ${flags} 0 ${reapedChild ? 90 : 0} ${majorFaults} 0 ${ticks(cpuMs)} 0 0 0 0 0 ${threads.length} 0 ${ticks(startMs)} 0 ${pages} 0 0 0 0 0 0 0 0 ${sigint === "ignored" ? 2 : 0} ${sigint === "caught" ? 2 : 0} 0 0 0 ${isThread ? -1 : 17} 0 0 0 0 0 0 0 0 0 ${argv.length} 0 0 0\n`;
}

function socketTable(machine, table) {
  const sockets = [...machine.processes.values()].flatMap((process) => process.sockets);
  const rows = sockets
    .filter(({ protocol }) => protocol === table)
    .map(({ inode, state = "01", type = "0001", local = "0100007F:22B8" }) =>
      table === "unix"
        ? `0: 2 0 0 ${type} 03 ${inode}\n`
        : ` 0: ${local} ${state === "0A" || state === "07" ? "00000000:0000" : "0100007F:22B8"} ${state} 0 0 0 1001 0 ${inode} 1\n`,
    );
  return `header\n${rows.join("")}`;
}

/** The content of /proc/PID/`file`. */
export function processFile(machine, process, file) {
  if (file === "stat") return stat(process);
  if (file === "cmdline") return `${process.argv.join("\0")}\0`;
  if (file === "io") return io(process);
  if (file === "wchan") return process.threads[0].wchan;
  if (file === "status") return status(process, process.threads[0]);
  if (file === "maps") return process.maps ?? "/usr/bin/python3\n";
  if (file === "smaps_rollup") return `x\nPrivate_Dirty: ${process.residentBytes / 2048} kB\n`;
  if (file === "cgroup") return "0::/\n";
  if (file === "mountinfo") return `1 0 0:1 / ${process.cgroup ?? "/nowhere"} rw - cgroup2 cgroup2 rw\n`;
  if (file === "environ") return Object.entries(process.env).reduce((text, pair) => `${text}${pair.join("=")}\0`, "");
  const [directory, name, leaf] = file.split("/");
  if (directory === "net") return socketTable(machine, name);
  if (directory === "fdinfo") return `pos:\t0\nflags:\t0${Number(name === "1")}\n`;
  const thread = process.threads.find(({ tid }) => tid === Number(name));
  if (!thread) return undefined;
  if (leaf !== "children") return leaf === "io" ? io(process) : status(process, thread);
  return [...machine.processes.values()].flatMap(({ pid, ppid }) => (ppid === process.pid ? pid : [])).join(" ");
}

/**
 * `process.stack` holds its threads, the main one first, each as [function, file, line], innermost first.
 * py-spy leaves out the frames whose file starts with one of `process.undecodable`.
 * `process.duringDump` runs meanwhile, and may return the frames that py-spy gets of the main thread instead.
 */
export function pySpy({ pid, stack, undecodable = [], duringDump }) {
  const isShown = ([, file]) => !undecodable.some((prefix) => file.startsWith(prefix));
  const thread = (frames, index) => ({
    pid,
    os_thread_id: pid + index,
    thread_name: null,
    frames: frames.filter(isShown).map(([name, filename, line = 7]) => ({ name, filename, line })),
  });
  return stack && JSON.stringify([duringDump?.() ?? stack[0], ...stack.slice(1)].map(thread).reverse());
}

export function ss(machine, options) {
  const sockets = [...machine.processes.values()].flatMap((process) => process.sockets);
  if (options.includes("x")) {
    // It prints these inodes as signed numbers, and 0 for a far end that it does not know.
    return sockets
      .filter(({ protocol }) => protocol === "unix")
      .map(({ inode, path = "*", peerInode = 0 }) => `u_str ESTAB 0 0 ${path} ${inode | 0} * ${peerInode | 0}\n`)
      .join("");
  }
  return sockets
    .filter(({ protocol, state = "01" }) => protocol === "tcp" && state in SS_STATES)
    .map(({ inode, state = "01", bytes, movedAt, segmentsOut = 0, segmentsIn = 0, answeredAfterMs = 0 }) => {
      const silentMs = Math.round(machine.clock.now - movedAt);
      return `${SS_STATES[state]} 0 0 a:1 b:2 uid:1001 ino:${inode} sk:1\n\t cubic mss:1 bytes_sent:${bytes} data_segs_out:${segmentsOut} data_segs_in:${segmentsIn} lastsnd:${silentMs + answeredAfterMs} lastrcv:${silentMs}\n`;
    })
    .join("");
}
