import { Watchdog } from "../../inspection/watchdog.ts";
import type { Host } from "../../linux/host.ts";
import { isFull } from "../../reconciles/workload.ts";
import type { Invocation } from "../arguments.ts";
import { look } from "../look.ts";
import { type CommandResult, unknownResource } from "../result.ts";
import { askSidecar } from "../sidecar.ts";
import { renderFullSlots, renderOperator } from "../text/operator-text.ts";
import { renderSnapshot } from "../text/ps-text.ts";

export async function ps(host: Host, invocation: Invocation): Promise<CommandResult> {
  const { settings, resource: selector, json } = invocation;
  const snapshot =
    (await askSidecar(host, settings.listen, selector)).sidecar ??
    (await look(new Watchdog(host, settings, { trySignal: false }), selector));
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
