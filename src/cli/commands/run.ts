import { type Logger, pino } from "pino";
import { Watchdog } from "../../inspection/watchdog.ts";
import { errorCode, type Host } from "../../linux/host.ts";
import { openOutput } from "../../linux/node/log-output.ts";
import { trialSubjects } from "../../linux/node/trial-subjects.ts";
import type { Sink } from "../../model/events.ts";
import { createServer, listen, type Routes } from "../../report/http-server.ts";
import { createKubeEventsSink } from "../../report/kubernetes/sink.ts";
import { createLogSink, createRecentSink, LOG_FORMAT, type RecentLists } from "../../report/log.ts";
import { createCounterSink } from "../../report/metrics/counters.ts";
import { createGauges } from "../../report/metrics/gauges.ts";
import { createOwnMetrics, MetricRegistry } from "../../report/metrics/registry.ts";
import { snapshotOf } from "../../report/snapshot.ts";
import { type Invocation, VERSION } from "../arguments.ts";
import type { CommandResult } from "../result.ts";
import { type Settings, unknownVariables } from "../settings.ts";

/** After this long, /status gives the last inspection. The commands wait five seconds for it. */
const INSPECTION_WITHIN_MS = 3000;

/** Runs the sidecar until SIGTERM or SIGINT. */
export async function run(host: Host, { settings }: Invocation): Promise<CommandResult> {
  const stopSignal = new Promise<string>((resolve) => process.on("SIGTERM", resolve).on("SIGINT", resolve));
  const registry = new MetricRegistry();
  const ownMetrics = createOwnMetrics(registry, host, VERSION);
  const output = openOutput(ownMetrics.countDroppedLine);
  const log = pino({ level: settings.logLevel, ...LOG_FORMAT }, output);
  const recent: RecentLists = { recentKills: [], recentAborts: [] };
  const sinks = [createLogSink(log, host), createCounterSink(registry), createRecentSink(recent, host)];
  const emit: Sink = (event) => {
    for (const sink of sinks) sink(event);
  };
  if (settings.kubeEvents) sinks.push(createKubeEventsSink(host, process.env, emit));
  const watchdog = new Watchdog(host, settings, { emit });
  // Never crash: a sidecar in CrashLoopBackOff makes the pod unready, which takes the operator out of its Services.
  process.on("uncaughtException", (error) => watchdog.reportError(error));
  // Without a handler, SIGUSR1 makes Node open its debugger port.
  process.on("SIGUSR1", () => {});

  const setGauges = createGauges(registry);
  const routes: Routes = {
    metricsType: registry.contentType,
    healthy: () => watchdog.hangs.isHealthy,
    async metrics() {
      setGauges(snapshotOf(watchdog, watchdog.last ?? (await watchdog.inspect())));
      ownMetrics.update(Math.round(host.wallMs() - watchdog.hangs.sinceLastPassMs));
      return registry.render();
    },
    async status(selector) {
      const next = watchdog.inspect(selector);
      await Promise.race([next, host.sleep(INSPECTION_WITHIN_MS)]);
      const snapshot = snapshotOf(watchdog, watchdog.last ?? (await next), selector);
      return selector === undefined ? { ...snapshot, ...recent } : snapshot;
    },
    announce: (body) => watchdog.recordAnnouncement(body),
  };
  try {
    logStart(log, settings, await listen(createServer(routes), settings.listen));
  } catch (error) {
    const cause = errorCode(error) === "EADDRINUSE" ? "the address is in use (EADDRINUSE)" : errorCode(error);
    const address = `${settings.listen.host ?? ""}:${settings.listen.port}`;
    return { status: 1, error: `cannot listen on ${address}: ${cause}; choose another with --listen` };
  }
  watchdog.start(trialSubjects, ownMetrics.recordScan);

  const signal = await stopSignal;
  watchdog.stop();
  // The sidecar of a job pod is stopped as soon as the job ends, which can be before an inspection has logged the outcome.
  if (watchdog.last?.operators.some(({ role }) => role === "job"))
    await Promise.race([watchdog.inspect().catch(() => {}), host.sleep(INSPECTION_WITHIN_MS)]);
  log.info({ event: "stopped", signal }, "stopping");
  await output.flush();
  return { status: 0 };
}

function logStart(log: Logger, settings: Settings, address: string): void {
  const { grace, intervalMs, dryRun, rootPid, excludeModules, stacks, kubeEvents } = settings;
  const chosen = { graceMs: grace.defaultMs, intervalMs, dryRun, rootPid, excludeModules, stacks, kubeEvents };
  const record = { event: "started", version: VERSION, address, ...chosen };
  log.info(record, "watching for hung modules and stalled reconciles");
  for (const variable of unknownVariables(process.env)) {
    log.warn({ event: "unknown_variable", variable }, `${variable} is not a setting, and is ignored; see --help`);
  }
}
