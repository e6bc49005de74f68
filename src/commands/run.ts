import { errorCode } from "../proc/files.ts";
import { Counters } from "../report/counters.ts";
import { gatherAllDetails, gatherDetails } from "../report/details.ts";
import { createGauges } from "../report/gauges.ts";
import { createServer, listen, type Routes } from "../report/http.ts";
import { createLogger, flushOutput } from "../report/log.ts";
import { MetricRegistry } from "../report/registry.ts";
import { viewOverview } from "../report/views.ts";
import { type Settings, unknownVariables } from "./settings.ts";
import { VERSION } from "./version.ts";
import { Watchdog } from "./watchdog.ts";

const ANSWER_WITHIN_MS = 1000;

/** The sidecar. Resolves with its exit status. */
export async function run(settings: Settings): Promise<number> {
  const stopSignal = new Promise<string>((resolve) => process.on("SIGTERM", resolve).on("SIGINT", resolve));
  const registry = new MetricRegistry();
  const counters = new Counters(registry);
  const log = createLogger(settings.logLevel, () => counters.droppedLines.inc());
  const watchdog = new Watchdog(settings, log, counters);
  // A sidecar that crash-loops takes the operator out of its Services.
  process.on("uncaughtException", (error) => watchdog.health.error(error));
  // Node would open its debugger on this one.
  process.on("SIGUSR1", () => {});

  let address: string;
  try {
    address = await listen(createServer(createRoutes(watchdog, registry, counters)), settings.listen);
  } catch (error) {
    const { host = "", port } = settings.listen;
    const cause = errorCode(error) === "EADDRINUSE" ? "the address is in use (EADDRINUSE)" : errorCode(error);
    process.stderr.write(
      `ansible-watchdog: cannot listen on ${host}:${port}: ${cause}; choose another with --listen\n`,
    );
    return 1;
  }
  const { graceMs, intervalMs, dryRun, rootPid, excludeModules } = settings;
  log.info(
    { event: "started", version: VERSION, address, graceMs, intervalMs, dryRun, rootPid, excludeModules },
    "watching for hung modules and stalled reconciles",
  );
  for (const variable of unknownVariables(process.env)) {
    log.warn({ event: "unknown_variable", variable }, `${variable} is not a setting, and is ignored; see --help`);
  }
  watchdog.start();

  const signal = await stopSignal;
  watchdog.stop();
  log.info({ event: "stopped", signal }, "stopping");
  await flushOutput();
  return 0;
}

function createRoutes(watchdog: Watchdog, registry: MetricRegistry, counters: Counters): Routes {
  const { scanner } = watchdog;
  const setGauges = createGauges(registry, VERSION);
  return {
    metricsType: registry.contentType,
    healthy: () => watchdog.healthy,
    async metrics() {
      await gatherDetails(scanner, { usageOf: scanner.runs.all().flatMap((run) => run.members) }, ANSWER_WITHIN_MS);
      setGauges({
        moduleStates: scanner.modules.watched.map((module) => watchdog.curer.stateOf(module)),
        canInspect: watchdog.blindness === undefined,
        dryRun: watchdog.dryRun.refresh(),
        lastScanWallMs: watchdog.lastScanWallMs,
        census: scanner.census(),
        runs: scanner.runs.all(),
        usageOf: (runs) => scanner.usage.total(runs.flatMap((run) => run.members)),
        streaks: watchdog.runs.failing(),
      });
      counters.flush();
      return registry.render();
    },
    async status() {
      await gatherAllDetails(scanner, ANSWER_WITHIN_MS);
      return {
        ...viewOverview(scanner, watchdog.blindness),
        dryRun: watchdog.dryRun.refresh(),
        failing: watchdog.runs.failing().map(({ resource, failures, lastFailure }) => ({
          resource,
          consecutiveFailures: failures,
          ...lastFailure,
        })),
        recentKills: watchdog.hangs.recentKills.records,
        recentAborts: watchdog.runs.recentAborts.records,
      };
    },
  };
}
