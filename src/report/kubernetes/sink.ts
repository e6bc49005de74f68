import type { Clocks } from "../../linux/host.ts";
import type { Sink } from "../../model/events.ts";
import type { ApiHost } from "./api.ts";
import { toKubeEvents } from "./events.ts";
import { Outbox } from "./outbox.ts";
import { isSuccess, namespaceOf, postEvent } from "./post.ts";
import { explainFailure, isNamespaceGone, ReportedProblems } from "./problems.ts";

/**
 * Posts Kubernetes Events on the custom resource. The sink only queues them: requests go out later, one at a time.
 * A failed request is not retried, but the Event's next repeat carries the whole count.
 */
export function createKubeEventsSink(host: ApiHost & Clocks, env: NodeJS.ProcessEnv, emit: Sink): Sink {
  const outbox = new Outbox();
  const reported = new ReportedProblems();
  const timer = host.timer(() => void sendNext());
  let sending = false;

  async function sendNext(): Promise<void> {
    const next = outbox.take(host.monotonicMs());
    if (next === undefined) return;
    if (typeof next === "number") return timer.set(next);
    sending = true;
    const result = await postEvent(host, env, next);
    sending = false;
    timer.set(0);
    const outcome = isSuccess(result) ? "sent" : isNamespaceGone(result) ? "dropped" : "failed";
    if (outcome === "sent") reported.clear(namespaceOf(next));
    if (outcome === "failed") {
      const problem = explainFailure(result, namespaceOf(next));
      const { cause, error = cause, fix } = problem;
      if (reported.add(problem)) emit({ event: "kube_events_failed", error, fix });
    }
    emit({ event: "kube_event", outcome });
  }

  return (event) => {
    for (const kubeEvent of toKubeEvents(event)) {
      if (!outbox.add(kubeEvent, host.wallMs())) emit({ event: "kube_event", outcome: "dropped" });
      else if (!sending) timer.set(0);
    }
  };
}
