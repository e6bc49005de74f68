import type { MetricsProblem } from "../../model/operator.ts";
import type { Advice } from "./format.ts";

export const LOST_WITHOUT_METRICS =
  "Without them the watchdog cannot tell the leader from a standby, or see resources that wait or were deleted, or errors outside a playbook";

export const SEE_OPERATOR_LOG = `Search the operator's log for "Reconciler error".`;

const GRANT =
  "allow the pod's service account to get the URL /metrics, as the chart's metricsRole does: see docs/guides/install.md#the-operators-metrics";

export function describeMetricsProblem(metrics: MetricsProblem): Advice {
  switch (metrics.problem) {
    case "off":
      return { summary: "--operator-metrics is off", nextStep: "To read them, set --operator-metrics to auto." };
    case "disabled":
    case "not_listening":
      return {
        summary: `the operator ${metrics.problem === "disabled" ? "has its metrics switched off" : "does not listen on the port for its metrics"}`,
        nextStep:
          "Start the operator with --metrics-bind-address=127.0.0.1:8080, which only its own pod can reach. If --operator-metrics is a URL, check its port.",
      };
    case "needs_token":
      return {
        summary: "the operator asks for a token",
        nextStep: `Set --operator-metrics to https://127.0.0.1:${metrics.port}/metrics, and ${GRANT}.`,
      };
    case "no_token":
      return {
        summary: "the service account's token is missing or unreadable",
        nextStep: "Leave automountServiceAccountToken on, so that the sidecar has the pod's token.",
      };
    case "forbidden":
      return { summary: "the operator refuses the pod's token", nextStep: `To fix that, ${GRANT}.` };
    case "failed":
      return {
        summary: `the last request failed (${metrics.error})`,
        nextStep: "The sidecar tries again within 15s. If the failure lasts, check the operator's CPU use and its log.",
      };
  }
}
