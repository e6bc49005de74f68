import { ACCOUNT_DIR } from "../../linux/service-account.ts";
import type { ApiResult } from "./api.ts";

interface Problem {
  cause: keyof typeof FIXES | "forbidden";
  /** An errno, or the HTTP status. */
  error?: string;
  /** Set if the problem may be limited to this namespace. */
  namespace?: string;
  fix: string;
}

const MOUNT = `Mount the pod's service account at ${ACCOUNT_DIR} in the sidecar, and leave automountServiceAccountToken on.`;

const FIXES = {
  no_server:
    "KUBERNETES_SERVICE_HOST and KUBERNETES_SERVICE_PORT are unset or invalid. Run in a pod, or turn --kube-events off.",
  no_token: `The service account's token is missing or unreadable. ${MOUNT}`,
  no_ca: `The service account's ca.crt is missing or unreadable. ${MOUNT}`,
  certificate:
    "The API server's certificate does not verify against the service account's ca.crt. Check the node's clock, and look for a proxy that intercepts TLS.",
  unreachable: "Check that the API server is up, and that no NetworkPolicy blocks the pod's access to it.",
  unauthorized: "The API server does not accept the token. If the service account was recreated, restart the pod.",
  unavailable:
    "The API server is failing or overloaded. The sidecar needs no fix, and tries again with the next Event.",
  rejected:
    "The API server refused the Event. Look for an admission policy, a webhook or a ResourceQuota that applies to Events.",
};

/** Reports only the HTTP status, because the response body may quote anything, even the token. */
export function explainFailure(result: ApiResult, namespace: string): Problem {
  if ("problem" in result) return { cause: result.problem, error: result.error, fix: FIXES[result.problem] };
  const { status, body } = result;
  const error = `HTTP ${status}`;
  if (status === 401) return { cause: "unauthorized", error, fix: FIXES.unauthorized };
  if (status === 429 || status >= 500) return { cause: "unavailable", error, fix: FIXES.unavailable };
  // Admission control and quotas answer 403 too, and no RBAC permission fixes those.
  if (status !== 403 || /admission ?(webhook|policy)|exceeded quota/i.test(body)) {
    return { cause: "rejected", error, namespace, fix: FIXES.rejected };
  }
  const fix = `Give the pod's service account "create" and "patch" on "events" in namespace ${namespace}. The chart's eventsRole does that: see docs/guides/install.md#kubernetes-events.`;
  return { cause: "forbidden", error, namespace, fix };
}

/** A namespace that is being deleted accepts no Events, which is not a failure. */
export function isNamespaceGone(result: ApiResult): boolean {
  return "status" in result && (result.status === 404 || result.body.includes("NamespaceTerminating"));
}

const MAX_REMEMBERED = 100;

/** The problems that were logged and still last, so that each is logged once. */
export class ReportedProblems {
  private problems: Problem[] = [];

  /** Returns true if the problem should be logged now. */
  add(problem: Problem): boolean {
    const { cause, namespace } = problem;
    if (this.problems.some((known) => known.cause === cause && known.namespace === namespace)) return false;
    if (namespace !== undefined && this.problems.length >= MAX_REMEMBERED) return false;
    this.problems.push(problem);
    return true;
  }

  /** After a success, forgets this namespace's problems and the cluster-wide ones. */
  clear(namespace: string): void {
    this.problems = this.problems.filter((problem) => (problem.namespace ?? namespace) !== namespace);
  }
}
