import { type Logger, pino } from "pino";
import { errorCode } from "../../linux/errors.ts";
import type { Host } from "../../linux/host.ts";
import { openOutput } from "../../linux/node/log-output.ts";
import type { Sink } from "../../model/events.ts";
import { createServer, listen, type Routes } from "../../report/http-server.ts";
import { createKubeEventsSink } from "../../report/kubernetes/sink.ts";
import { createLogSink } from "../../report/log.ts";
import { createCounterSink } from "../../report/metrics/counters.ts";
import { createGauges } from "../../report/metrics/gauges.ts";
import { createOwnMetrics, type OwnMetrics } from "../../report/metrics/own-metrics.ts";
import { MetricRegistry } from "../../report/metrics/registry.ts";
import { createRecentSink, type RecentLists } from "../../report/recent-records.ts";
import { snapshotOf } from "../../report/snapshot/snapshot.ts";
import { Loop } from "../../scanner/loop.ts";
import { type Invocation, VERSION } from "../arguments.ts";
import type { Answer } from "../result.ts";
import { type Settings, unknownVariables } from "../settings.ts";

const ANSWER_WITHIN_MS = 1000;

/** The sidecar. Resolves when it is told to stop. */
export async function run(host: Host, { settings }: Invocation): Promise<Answer> {
  const stopSignal = new Promise<string>((resolve) => process.on("SIGTERM", resolve).on("SIGINT", resolve));
  const registry = new MetricRegistry();
  const own = createOwnMetrics(registry, host, VERSION);
  const output = openOutput(own.droppedLine);
  const log = pino({ level: settings.logLevel, base: undefined }, output);
  const recent: RecentLists = { recentKills: [], recentAborts: [] };
  const sinks = [createLogSink(log, host), createCounterSink(registry), createRecentSink(recent, host)];
  const emit: Sink = (event) => {
    for (const sink of sinks) sink(event);
  };
  if (settings.kubeEvents) sinks.push(createKubeEventsSink(host, process.env, emit));
  const loop = new Loop(host, settings, emit, own.scanned);
  // A sidecar that crash-loops takes the operator out of its Services.
  process.on("uncaughtException", (error) => loop.scanner.reportError(error));
  // Node would open its debugger on this one.
  process.on("SIGUSR1", () => {});

  try {
    const address = await listen(createServer(createRoutes(host, loop, registry, own, recent)), settings.listen);
    logStart(log, settings, address);
  } catch (error) {
    const cause = errorCode(error) === "EADDRINUSE" ? "the address is in use (EADDRINUSE)" : errorCode(error);
    const address = `${settings.listen.host ?? ""}:${settings.listen.port}`;
    return { status: 1, error: `cannot listen on ${address}: ${cause}; choose another with --listen` };
  }
  loop.start();

  const signal = await stopSignal;
  loop.stop();
  log.info({ event: "stopped", signal }, "stopping");
  await output.flush();
  return { status: 0 };
}

function logStart(log: Logger, settings: Settings, address: string): void {
  const { grace, intervalMs, dryRun, rootPid, excludeModules, stacks, kubeEvents } = settings;
  const chosen = { graceMs: grace.defaultMs, intervalMs, dryRun, rootPid, excludeModules, stacks, kubeEvents };
  log.info(
    { event: "started", version: VERSION, address, ...chosen },
    "watching for hung modules and stalled reconciles",
  );
  for (const variable of unknownVariables(process.env)) {
    log.warn({ event: "unknown_variable", variable }, `${variable} is not a setting, and is ignored; see --help`);
  }
}

function createRoutes(host: Host, loop: Loop, registry: MetricRegistry, own: OwnMetrics, recent: RecentLists): Routes {
  const setGauges = createGauges(registry);
  return {
    metricsType: registry.contentType,
    healthy: () => loop.healthy,
    async metrics() {
      setGauges(await snapshotOf(host, loop.scanner, { inDetail: false }));
      own.update(loop.lastScanWallMs);
      return registry.render();
    },
    async status() {
      await loop.lookClosely(ANSWER_WITHIN_MS);
      return { ...(await snapshotOf(host, loop.scanner)), ...recent };
    },
  };
}
