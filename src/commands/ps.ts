import { setTimeout as sleep } from "node:timers/promises";
import { gatherAllDetails } from "../report/details.ts";
import { renderOverview } from "../report/ps-text.ts";
import { viewOverview } from "../report/views.ts";
import { Scanner } from "../track/scanner.ts";
import { checkSight } from "../track/sight.ts";
import type { Settings } from "./settings.ts";

/** Telling work from idleness takes two samples. */
const SAMPLE_GAP_MS = 300;
const DETAILS_WITHIN_MS = 250;

export async function ps(settings: Settings, json: boolean): Promise<string> {
  // So short a look cannot prove a hang, whatever the grace period.
  const scanner = new Scanner({ ...settings, graceMs: Number.POSITIVE_INFINITY });
  scanner.scan(0);
  if (scanner.inventory.ansible.size > 0) {
    await Promise.all([sleep(SAMPLE_GAP_MS), gatherAllDetails(scanner, SAMPLE_GAP_MS)]);
    scanner.scan(SAMPLE_GAP_MS);
    await gatherAllDetails(scanner, DETAILS_WITHIN_MS);
  }
  const overview = viewOverview(scanner, checkSight(scanner.inventory, false));
  return json ? `${JSON.stringify(overview, null, 2)}\n` : renderOverview(overview);
}
