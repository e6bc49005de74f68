// Drives the built command from outside, and lists every public name that it shows.
import { readFileSync, rmSync } from "node:fs";
import { parse } from "yaml";
import { WITH_FAULTS, watchWithFaults } from "../../support/faults.ts";
import { REPO } from "../../support/sandbox.ts";
import { STALLS } from "../../support/stalls.ts";
import { signal, until } from "../../support/wait.ts";
import { cli, execute, parseMetrics } from "../../support/watchdog.ts";

/** Labels and fields that take one of a few documented words, which queries depend on. */
const WORDS = /^action$|(^|\.)(state|phase|outcome|reason|role|launch|payloadDirectory|proof|problem|cause)$/;

/** `{ a: [{ b: 1 }] }` gives `a:array`, `a[]:object` and `a[].b:number`. A word gives `reason=other` too. */
function namesIn(value, path) {
  if (value === null) return [];
  if (Array.isArray(value)) return [`${path}:array`, ...value.flatMap((item) => namesIn(item, `${path}[]`))];
  if (typeof value === "object") {
    return Object.entries(value).flatMap(([key, item]) => namesIn(item, path ? `${path}.${key}` : key));
  }
  if (path === "level") return [`level=${value}`];
  const isWord = WORDS.test(path) && /^[a-z_]+$/.test(value);
  return [`${path}:${typeof value}`, ...(isWord ? [`${path}=${value}`] : [])];
}

function metricNames(text) {
  const types = new Map([...text.matchAll(/^# TYPE (\w+) (\w+)$/gm)].map(([, name, type]) => [name, type]));
  const ofSeries = text.split("\n").flatMap((line) => {
    const [series] = parseMetrics(line);
    if (!series) return [];
    const [written] = /^\w+/.exec(line);
    const name = types.has(written) ? written : written.replace(/_(bucket|sum|count)$/, "");
    const labels = Object.entries(series.labels).map(([label, value]) =>
      label === "le" || WORDS.test(label) ? `${label}=${value}` : label,
    );
    return labels.map((label) => [name, label]);
  });
  return [...types, ...ofSeries];
}

class Names {
  groups = {};

  add(group, names) {
    this.groups[group] = new Set([...(this.groups[group] ?? []), ...names]);
  }

  async look(watchdog) {
    for (const [name, fact] of metricNames(await watchdog.get("/metrics"))) this.add(`metric ${name}`, [fact]);
    return this.#json("/status", await watchdog.status());
  }

  printed(command, { stdout }) {
    return this.#json(`${command} --json`, JSON.parse(stdout));
  }

  log(watchdog) {
    for (const line of watchdog.output.match(/^\{.*/gm)) {
      const { event, ...fields } = JSON.parse(line);
      this.#json(`log ${event}`, fields);
    }
  }

  #json(group, value) {
    this.add(group, namesIn(value, ""));
    return value;
  }
}

const asJson = (box) => ["--json", "--root-pid", String(box.operator.pid)];
const resource = (kind) => ({ resource: `example.com/v1/${kind}/prod/demo` });

/** A cure, a failure, a success, stalls, an abort and a dry run. */
async function observeRuns(names, box, watch) {
  const file = box.write("dry-run", "true");
  const args = ["--log-level", "debug", "--stall-after", "1s", "--dry-run-file", file, "--exclude-module", "k8s"];
  // With no API server in its environment, Events fail before any connection is made.
  const watchdog = await watch([...args, "--abort-after", "Locked=1s", "--abort-reason", "worker_lock"], {
    env: { ANSIBLE_WATCHDOG_TYPO: "1", ANSIBLE_WATCHDOG_KUBE_EVENTS: "on" },
  });
  // A directory each, so that no module waits for its twin.
  const start = async (mode, kind, keywords = {}) => {
    const module = box.scenario(mode, { environment: { TMPDIR: box.mkdir(kind) }, ...keywords });
    return { run: await box.reconcile([module.task], resource(kind)), pid: await module.pid() };
  };
  const [failing, child, , detached] = await Promise.all([
    start("hang_failed", "Failing"),
    start("work_child", "Child"),
    start("work_socket", "Socket"),
    start("hang_del", "Detached", { async: 600, poll: 0 }),
    STALLS.worker_lock(box, resource("Locked")),
  ]);
  for (const reason of ["exit_hang", "module_child", "module_network", "worker_lock"]) {
    await watchdog.record("stall", (record) => record.reason === reason && record.task);
  }
  await watchdog.record("hang_outcome", ({ pid }) => pid === detached.pid);
  await watchdog.record("run_ended");
  await watchdog.record("abort");
  // Neither waits long for tasks and usage, so on a busy machine one answer can lack them.
  const isComplete = ({ runs }) => runs.every((run) => run.task && run.cpuCores !== undefined);
  await until("a complete /status", async () => isComplete(await names.look(watchdog)));
  await watchdog.until(
    "the metrics of the stalls",
    async () => (await watchdog.value("reconcile_task_info")) && (await watchdog.value("reconcile_cpu_cores")) >= 0,
  );
  await names.look(watchdog);
  await until("a complete ps", async () => isComplete(names.printed("ps", await cli(["ps", ...asJson(box)]))));

  rmSync(file);
  signal(child.run.pid, "SIGKILL");
  await watchdog.record("hang_outcome", ({ pid, outcome }) => pid === failing.pid && outcome === "killed");
  await watchdog.record("abort_outcome");
  for (const kind of ["Failing", "Locked", "Child"]) {
    await watchdog.record("run_failed", (record) => record.resource.kind === kind);
  }
  await watchdog.reaches("reconcile_consecutive_failures", { kind: "Child" }, 1);
  await names.look(watchdog);
  names.printed("history", await cli(["history", "Failing/prod/demo", ...asJson(box)]));
  for (const route of ["/metrics", "/healthz", "/status"]) {
    const { status, headers } = await fetch(watchdog.url + route);
    names.add("routes", [`${route}:${status}:${headers.get("content-type").split(";")[0]}`]);
  }
  watchdog.child.kill("SIGTERM");
  await watchdog.record("stopped");
  names.log(watchdog);
}

/** What it says when it cannot see, read or signal. */
async function observeFaults(names, box, watch) {
  const denied = { read: { code: "EACCES", path: "^/proc/\\d+/root" } };
  const args = ["--abort-after", "1s", "--abort-reason", "exit_hang"];
  const { watchdog, cause } = await watchWithFaults(box, watch, denied, args);
  await watchdog.record("blind");
  await names.look(watchdog);
  names.printed("ps", await execute([...WITH_FAULTS, "ps", ...asJson(box)], { FAULTS: box.path("faults.json") }));

  cause({ kill: "EPERM" });
  await box.reconcile(box.scenario("hang_del").tasks);
  await watchdog.record("sighted");
  await watchdog.record("hang_outcome");
  await watchdog.record("abort_outcome");
  await names.look(watchdog);
  cause({ read: { code: "EIO" } });
  await watchdog.record("scan_error", ({ error }) => error === "EIO");
  await watchdog.stop();
  names.log(watchdog);
}

/** The paths that the schema accepts, with each word that an enum allows. */
function valuesIn(schema, node, path) {
  if (node.$ref) return valuesIn(schema, schema.definitions[node.$ref.split("/").at(-1)], path);
  if (node.items) return valuesIn(schema, node.items, path);
  if (node.enum) return node.enum.map((word) => `${path}=${word}`);
  if (!node.properties) return [path];
  return Object.entries(node.properties).flatMap(([key, child]) =>
    valuesIn(schema, child, path ? `${path}.${key}` : key),
  );
}

function observeChart(names) {
  const read = (file) => parse(readFileSync(`${REPO}charts/ansible-watchdog/${file}`, "utf8"));
  const schema = read("values.schema.json");
  names.add("chart values", valuesIn(schema, schema, ""));
  const rules = read("files/alerts.yaml").groups.flatMap((group) => group.rules);
  names.add(
    "alerts",
    rules.filter(({ alert }) => alert).map(({ alert, labels }) => `${alert}:${labels.severity}`),
  );
}

/** Sets of names, by where they show. */
export async function observeInterface(box, watch) {
  const names = new Names();
  observeChart(names);
  await observeFaults(names, box, watch);
  await box.endAll();
  await observeRuns(names, box, watch);
  return names.groups;
}
