import { PIPELINED, withLibraries } from "../support/keywords.ts";
import { impostor, LOOK_ALIKES } from "../support/look-alikes.ts";
import { lookup } from "../support/sandbox.ts";
import { slowStart } from "../support/slow-start.ts";
import { readIfThere } from "../support/wait.ts";

export const SECONDS = { grace: 1, restless: 4, abort: 3 };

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

// Healthy work outlasts the period after which a mistake would end it.
const PAST_GRACE = 2 * SECONDS.grace;
const PAST_RESTLESS = SECONDS.restless + SECONDS.grace;
const PAST_ABORT = 2 * (SECONDS.abort + SECONDS.grace);
/** For work that shows no sign, and that only the restless grace period protects. */
const WITHIN_RESTLESS = SECONDS.restless / 3;
const FOR_EVER = 3600;

/**
 * A case has a `name`, lasts at least `seconds`, and `build`s its tasks. The last task's result must meet `that`.
 * A case that falls under a documented limit has `sparedBy`. That lists the circumstances in which it does not: there is
 * a "stack", there is "no stack", or the module is "seen" from its start.
 */
function scenario(mode, seconds, { sparedBy, that, unix, libraries, says } = {}) {
  const build = ({ box, peers, token, keywords, seconds }) => {
    const vars = { ...keywords.vars, ...(libraries && withLibraries().vars) };
    const module = box.scenario(mode, { token, seconds, says, peer: unix ? peers.unix : peers.tcp, ...keywords, vars });
    return {
      tasks: [module.task],
      that: that ?? `out.token == '${token}' and out is ${mode === "hang_failed" ? "failed" : "changed"}`,
      finished: mode.startsWith("late_") ? module.done : undefined,
      pid: () => Number(readIfThere(`${module.mark}.pid`)),
    };
  };
  return {
    name: mode + (unix ? " over a unix socket" : "") + (says ? ` with text on ${says}` : ""),
    seconds,
    sparedBy,
    build,
  };
}

const scenarios = (prefix, names, seconds) => names.split(" ").map((name) => scenario(`${prefix}_${name}`, seconds));

/** A real client library, left with a stream of servers.py that is "silent" or "ticks". */
const clients = (modes, stream) =>
  modes.split(" ").map((mode) => {
    const build = ({ box, peers: { ports, ticks }, token, keywords }) => {
      const mark = box.path(token);
      const vars = { ...keywords.vars, ...withLibraries().vars };
      return {
        tasks: [{ clients: { mode, stream, mark, ports }, ...keywords, vars }],
        that: `out.token == '${mark}' and out is changed`,
        pid: () => Number(readIfThere(`${mark}.pid`)),
        finished: stream === "ticks" ? () => readIfThere(`${mark}.done`) === String(ticks) : undefined,
      };
    };
    return { name: `${mode}, ${stream}`, seconds: 0, build };
  });

function slowlyStarting(steps, mode = "ok") {
  const build = ({ box, token, seconds }) => {
    const { environment } = slowStart(box, steps, { seconds, id: token });
    return { tasks: [box.scenario(mode, { token, seconds, environment }).task], that: `out.token == '${token}'` };
  };
  return { name: `a start that goes "${steps}"`, seconds: PAST_GRACE, build };
}

function lookAlike([name, taskOf]) {
  const build = ({ box, token, seconds }) => {
    const mark = box.path(`${token}.pid`);
    const task = taskOf(box, (header) => impostor(mark, header, seconds), token);
    return { tasks: [task], finished: () => readIfThere(`${mark}.done`) === "" };
  };
  return { name, seconds: PAST_GRACE, build };
}

function abortCandidate([name, tasksOf]) {
  const build = ({ peers, seconds }) => {
    return { tasks: tasksOf(seconds, Number(peers.tcp)) };
  };
  return { name, seconds: PAST_ABORT, build };
}

const inPool = (...terms) => [{ debug: { msg: lookup("in_pool", ...terms) } }];
const pause = (seconds) => ({ pause: { seconds: Math.ceil(seconds) } });

/** Each kind with its weight in the draw. */
const KINDS = {
  "still hang": [
    5,
    ...scenarios("hang", "del thread pool atexit builtin c_exit connected sigterm failed big", FOR_EVER),
    scenario("hang_greenlet", FOR_EVER, { libraries: true }),
    scenario("hang_slow_finally", SECONDS.grace),
    scenario("hang_tiny", SECONDS.grace, { that: "out is changed" }),
  ],
  "restless hang": [
    2,
    ...scenarios("hang", "waker listener keepalive self_pipe sleep forks unanswered timer after_child", FOR_EVER),
  ],
  "hang in a real library": [
    1,
    ...clients("grpc_stream paramiko_command boto3_upload kubernetes_watch kubernetes_request", "silent"),
  ],
  "late work in a real library": [
    1,
    ...clients("grpc_stream paramiko_command boto3_download kubernetes_watch", "ticks"),
  ],
  "mid-work": [
    5,
    ...scenarios("work", "lock pool sigint unflushed del child busy fork chdir", PAST_GRACE),
    ...scenarios("work", "poll socket sleep", PAST_RESTLESS),
    scenario("work_greenlet", PAST_GRACE, { libraries: true }),
    scenario("work_fork_exits", PAST_RESTLESS),
    scenario("work_fork_exits", PAST_RESTLESS, { says: "stderr" }),
    scenario("work_fork_exits", PAST_RESTLESS, { says: "stdout", sparedBy: ["stack"] }),
    scenario("work_lock", PAST_GRACE, { says: "stdout" }),
    scenario("work_stdout_replaced", PAST_GRACE, { sparedBy: ["no stack", "seen"] }),
    slowlyStarting("wait"),
    slowlyStarting("wait write wait"),
    slowlyStarting("write wait"),
    slowlyStarting("move", "work_lock"),
  ],
  "late work": [
    3,
    ...scenarios("late", "write compute child stopped_child pipe", PAST_GRACE),
    ...scenarios("late", "upload download datagrams quiet_child program", PAST_RESTLESS),
    scenario("late_upload", PAST_RESTLESS, { unix: true }),
    ...scenarios("late", "upload_half_closed download_half_closed", PAST_RESTLESS),
    ...scenarios("late", "sleep short_connections pool_job answer", WITHIN_RESTLESS),
    scenario("late_timer", WITHIN_RESTLESS, { sparedBy: ["stack"] }),
  ],
  "look-alike": [3, ...Object.entries(LOOK_ALIKES).map(lookAlike)],
  "healthy wait with no module": [
    2,
    ...Object.entries({
      "a lookup that computes in a pool": (seconds) => inPool("compute", seconds),
      "a lookup that downloads in a pool": (seconds, port) => inPool("receive", port, "stream", seconds),
      "a worker that waits on a connection": (seconds, port) => inPool("receive", port, "", seconds),
      "a worker that waits for a child": (seconds) => inPool("run_child", seconds),
      "a pause": (seconds) => [pause(seconds)],
      "a pause beside a lingering worker": (seconds) => [{ debug: { msg: lookup("linger", seconds) } }, pause(seconds)],
      "an until loop": () => [{ debug: {}, until: "now().second % 10 < 3", retries: 60, delay: 1 }],
      // The playbook itself fills in a task's name.
      "a playbook that downloads": (seconds, port) => [{ name: lookup("receive", port, "stream", seconds), debug: {} }],
      "a playbook that computes": (seconds) => [{ name: lookup("compute", seconds, 0), debug: {} }],
    }).map(abortCandidate),
  ],
};

const WEIGHTED = Object.entries(KINDS).flatMap(([kind, [weight]]) => Array(weight).fill(kind));
const LAUNCHES = [{}, {}, {}, PIPELINED, PIPELINED, { async: 600, poll: 2 }];

/** One task. `evidence` lists what the watchdog will have; see `sparedBy`. */
export function drawTask(random, evidence) {
  const pick = (list) => list[Math.floor(random() * list.length)];
  const kind = pick(WEIGHTED);
  const isFair = ({ sparedBy }) => sparedBy?.some((sign) => evidence.includes(sign)) ?? true;
  const drawn = pick(KINDS[kind].slice(1).filter(isFair));
  const seconds = Math.round((drawn.seconds + random() * SECONDS.grace) * 10) / 10;
  return { ...drawn, kind, seconds, launch: pick(LAUNCHES), ownTmpdir: random() < 0.3 };
}
