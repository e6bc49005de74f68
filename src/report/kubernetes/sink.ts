import type { Clocks } from "../../linux/host.ts";
import type { Sink } from "../../model/events.ts";
import type { Answer, ApiHost, Environment } from "./api.ts";
import { toKubeEvents } from "./events.ts";
import { type EventSeries, Outbox } from "./outbox.ts";
import { isSuccess, namespaceOf, postEvent } from "./post.ts";
import { explainFailure, isNamespaceGone, ReportedProblems } from "./problems.ts";

/**
 * Posts Kubernetes Events on the custom resource. Taking an event only queues it: requests go out later, one at a time.
 * One that fails is not tried again, but its next repeat carries the whole count.
 */
export function createKubeEventsSink(host: ApiHost & Omit<Clocks, "sleep">, env: Environment, emit: Sink): Sink {
  const outbox = new Outbox();
  const told = new ReportedProblems();
  const timer = host.timer(() => void sendNext());
  let sending = false;

  function report(folded: EventSeries, answer: Answer): void {
    const outcome = isSuccess(answer) ? "sent" : isNamespaceGone(answer) ? "dropped" : "failed";
    if (outcome === "sent") told.worksIn(namespaceOf(folded));
    if (outcome === "failed") {
      const problem = explainFailure(answer, namespaceOf(folded));
      if (told.add(problem))
        emit({ event: "kube_events_failed", error: problem.error ?? problem.cause, fix: problem.fix });
    }
    emit({ event: "kube_event", outcome });
  }

  async function sendNext(): Promise<void> {
    const next = outbox.take(host.monotonicMs());
    if (next === undefined) return;
    if (typeof next === "number") return timer.set(next);
    sending = true;
    const answer = await postEvent(host, env, next);
    sending = false;
    timer.set(0);
    report(next, answer);
  }

  return (event) => {
    for (const notice of toKubeEvents(event)) {
      if (!outbox.add(notice, host.wallMs())) emit({ event: "kube_event", outcome: "dropped" });
      else if (!sending) timer.set(0);
    }
  };
}
