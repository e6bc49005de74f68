import type { Host } from "../../linux/host.ts";
import { isFull } from "../../reconciles/operator/workload.ts";
import { selectResource } from "../../report/snapshot/selection.ts";
import { snapshotOf } from "../../report/snapshot/snapshot.ts";
import type { Snapshot } from "../../report/snapshot/views.ts";
import type { Invocation } from "../arguments.ts";
import { type CommandResult, unknownResource } from "../result.ts";
import { scanInDetail } from "../scans.ts";
import { fetchSidecarStatus } from "../sidecar.ts";
import { renderFullSlots, renderOperator } from "../text/operator-text.ts";
import { renderSnapshot } from "../text/ps-text.ts";

export async function ps(host: Host, invocation: Invocation): Promise<CommandResult> {
  const { settings, resource: selector, json } = invocation;
  const snapshot = (await fetchSidecarStatus(host, settings.listen, selector)) ?? (await look(host, invocation));
  const asJson = json ? `${JSON.stringify(snapshot, null, 2)}\n` : undefined;
  if (selector !== undefined && snapshot.known && snapshot.canInspect) {
    // The resource may be unknown because this is a standby, or because it waits and the operator's metrics are closed.
    const full = snapshot.slots.filter((kind) => isFull(kind) && kind.waiting === undefined);
    const context = snapshot.operator ? [...renderOperator(snapshot), ...full.flatMap(renderFullSlots)] : [];
    const ifNone = snapshot.operator ? "" : undefined;
    const { error } = unknownResource(selector, "resource or run", snapshot.known, ifNone);
    return { status: 1, text: asJson, error: [error?.trimEnd(), ...context].join("\n") };
  }
  return { status: 0, text: asJson ?? renderSnapshot(snapshot, selector !== undefined) };
}

/** What `ps` can see by itself, where there is no sidecar to ask. */
async function look(host: Host, { settings, resource: selector }: Invocation): Promise<Snapshot> {
  const scanner = await scanInDetail(host, settings, { selector });
  const snapshot = await snapshotOf(host, scanner);
  return selector === undefined ? snapshot : selectResource(host, scanner, snapshot, selector);
}
