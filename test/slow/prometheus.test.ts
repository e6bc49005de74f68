import { spawnSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { describe, expect } from "vitest";
import { it, release } from "../support/fixtures.ts";
import { startOperator } from "../support/operator.ts";
import { freePort } from "../support/ports.ts";
import { REPO } from "../support/sandbox.ts";
import { stalledAs } from "../support/stalls.ts";
import { until } from "../support/wait.ts";
import { cli, parseMetrics } from "../support/watchdog.ts";

const chartFile = (name) => readFileSync(`${REPO}charts/ansible-watchdog/files/${name}`, "utf8");

/** Gives nearly every metric a series: a cure, a failed run and a stall. */
async function exercise(box, watchdog) {
  await (await box.reconcile([box.scenario("hang_failed").task], { resource: "v1/Secret/prod/failing" })).ended();
  await watchdog.reaches("reconcile_consecutive_failures", {}, 1);
  const module = box.scenario("work_lock");
  await box.reconcile(module.tasks);
  await watchdog.reaches("reconcile_stalled", { reason: "module_lock" }, 1);
  return module.pid();
}

async function startPrometheus(box, target) {
  const address = `127.0.0.1:${await freePort()}`;
  const config = {
    global: { scrape_interval: "1s", evaluation_interval: "1s" },
    // The shipped rules, with nothing changed but how long they wait.
    rule_files: [box.write("alerts.yaml", chartFile("alerts.yaml").replace(/^(\s*for:) .*$/gm, "$1 2s"))],
    scrape_configs: [{ job_name: "any-name", static_configs: [{ targets: [target] }] }],
  };
  const server = await box.spawn([
    "prometheus",
    `--config.file=${box.write("prometheus.yml", JSON.stringify(config))}`,
    `--storage.tsdb.path=${box.path("tsdb")}`,
    `--web.listen-address=${address}`,
  ]);
  const ready = async () => (await fetch(`http://${address}/-/ready`).catch(() => undefined))?.ok;
  await until("Prometheus", ready, { context: server.output });
  return async (path, query = {}) =>
    (await fetch(`http://${address}/api/v1/${path}?${new URLSearchParams(query)}`)).json();
}

function dashboardQueries() {
  const queries = [];
  JSON.parse(chartFile("dashboard.json"), (key, value) => {
    if (key === "expr") queries.push(value.replace(/\$__\w+/g, "1m").replace(/\$\{?[a-z]\w*(:\w+)?\}?/g, ".*"));
    return value;
  });
  return queries;
}

describe.concurrent("Prometheus", () => {
  it("finds nothing wrong with /metrics, which has every documented metric and no other", async ({ box, watch }) => {
    const watchdog = await watch(["--stall-after", "1s"]);
    const check = (input) => {
      const { error, status, stderr } = spawnSync("promtool", ["check", "metrics"], { input, encoding: "utf8" });
      if (error) throw new Error("promtool is needed; `npm test` fetches it");
      expect({ status, stderr }).toEqual({ status: 0, stderr: "" });
    };
    const atStart = await watchdog.get("/metrics");
    check(atStart);
    const zeros = parseMetrics(atStart).filter(({ value }) => value === 0);
    const zerosOf = (wanted) => zeros.filter(({ name }) => name === wanted);
    expect(zerosOf("modules")).toHaveLength(4);
    expect(zerosOf("oom_kills_total")).toHaveLength(1);
    const runbook = readFileSync(`${REPO}docs/runbook.md`, "utf8");
    const reasons = /### Stall reasons([^#]|#\w)*/.exec(runbook)[0].match(/(?<=^- `)\w+/gm);
    expect(
      zerosOf("aborts_total")
        .map(({ labels }) => labels.reason)
        .sort(),
    ).toEqual(reasons.sort());

    await exercise(box, watchdog);
    const text = await watchdog.get("/metrics");
    check(text);
    const served = [...text.matchAll(/^# TYPE (?:ansible_watchdog_)?(\w+) (\w+)$/gm)].map(
      ([, name, type]) => `${name} ${type}`,
    );
    const rows = readFileSync(`${REPO}docs/reference/metrics-and-logs.md`, "utf8").matchAll(
      /^\| `(\w+)` +\| (gauge|counter|histogram) /gm,
    );
    expect(served.sort()).toEqual([...rows].map(([, name, type]) => `${name} ${type}`).sort());
  });

  it("alerts on real stalls with their line and command, resolves, and evaluates every dashboard query", async ({
    box,
    watch,
  }) => {
    const watchdog = await watch(["--stall-after", "1s"]);
    const api = await startPrometheus(box, new URL(watchdog.url).host);
    const firing = async (alertname) =>
      (await api("alerts")).data.alerts.filter(
        (alert) => alert.state === "firing" && alert.labels.alertname === alertname,
      );
    const pid = await exercise(box, watchdog);
    const locked = { tasks: [{ deadlock: {} }], resource: "awx.ansible.com/v1beta1/AWXRestore/prod/locked" };
    await startOperator(box, [locked], { args: ["--max-concurrent-reconciles=1"] });
    const { path } = (await stalledAs(watchdog, "worker_lock")).task;
    expect(path).toMatch(/playbook-\d+\.yml:6$/);

    const named = (name) => (alert) => alert.labels.resource_name === name;
    const atTheLine = (alert) => alert.annotations.description.includes(`${path}.`);
    const deadlock = await until("the deadlock alert", async () =>
      (await firing("AnsibleReconcileDeadlocked")).find(atTheLine),
    );
    expect(deadlock.labels).toMatchObject({ severity: "critical", kind: "AWXRestore", resource_namespace: "prod" });
    const [, ...command] = /ansible-watchdog ps \S+$/.exec(deadlock.annotations.description)[0].split(" ");
    const shown = await cli([...command, "--root-pid", String(box.operator.pid)]);
    expect(shown).toMatchObject({ status: 0, stdout: expect.stringContaining("prod/locked") });
    expect(shown.stdout).not.toContain("prod/demo");
    const starved = await until("the starvation alert", async () =>
      (await firing("AnsibleOperatorStarved")).find(atTheLine),
    );
    expect(starved.labels.kind).toBe("AWXRestore");
    await until("the stall alert", async () => (await firing("AnsibleReconcileStalled")).find(named("demo")));

    const queries = dashboardQueries();
    expect(queries.length).toBeGreaterThan(10);
    const text = await watchdog.get("/metrics");
    const known = [...parseMetrics(text).map(({ name }) => name), ...text.match(/(?<=^# TYPE ansible_watchdog_)\w+/gm)];
    for (const query of queries) {
      expect(await api("query", { query }), query).toMatchObject({ status: "success" });
    }
    for (const [, name] of [...queries, chartFile("alerts.yaml")].join().matchAll(/ansible_watchdog_(\w+)/g)) {
      expect(known).toContain(name);
    }
    const { data } = await api("query", { query: queries.find((query) => /task_info.*stalled/.test(query)) });
    expect(data.result.map(({ metric }) => metric)).toContainEqual(
      expect.objectContaining({ resource_name: "locked", reason: "worker_lock", task_path: path }),
    );
    const rules = (await api("rules")).data.groups.flatMap((group) => group.rules);
    expect(rules.filter((rule) => rule.health !== "ok")).toEqual([]);

    release(pid);
    await until("the alert to resolve", async () => !(await firing("AnsibleReconcileStalled")).some(named("demo")));
  });
});
