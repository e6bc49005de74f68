const HANGS = ["hang_del", "hang_thread", "hang_atexit", "hang_waker", "hang_sigterm", "hang_failed", "hang_big"];
const MID_WORK = ["lock", "poll", "pool", "sigint", "unflushed", "socket", "child", "busy", "fork"].map(
  (mode) => `work_${mode}`,
);
const LATE_WORK = ["write", "send", "compute", "child", "stopped_child", "sleep", "pipe"].map((mode) => `late_${mode}`);
const LAUNCHES = [{}, {}, { vars: { ansible_pipelining: true } }, { async: 600, poll: 1 }];

/** mulberry32: a seed gives the same tasks again. Returns a number from 0 up to 1. */
export function seeded(seed) {
  let state = seed >>> 0;
  return () => {
    state = (state + 0x6d2b79f5) >>> 0;
    let mixed = Math.imul(state ^ (state >>> 15), state | 1);
    mixed ^= mixed + Math.imul(mixed ^ (mixed >>> 7), mixed | 61);
    return ((mixed ^ (mixed >>> 14)) >>> 0) / 2 ** 32;
  };
}

/** One task: a hang, or something healthy that waits for two to three grace periods. */
export function drawTask(random, graceSeconds) {
  const pick = (list) => list[Math.floor(random() * list.length)];
  const kind = pick(["hang", "hang", "hang", "mid-work", "mid-work", "late work", "look-alike"]);
  return {
    kind,
    mode: { hang: pick(HANGS), "mid-work": pick(MID_WORK), "late work": pick(LATE_WORK) }[kind],
    launch: pick(LAUNCHES),
    ownTmpdir: random() < 0.3,
    choice: random(),
    seconds: Math.round(graceSeconds * (2 + random()) * 10) / 10,
  };
}
