import { ACCOUNT_DIR, type Answer } from "./api.ts";

export interface Problem {
  cause: keyof typeof FIXES | "forbidden";
  /** An errno, or the HTTP status. */
  error?: string;
  /** Set if other namespaces may work all the same. */
  namespace?: string;
  fix: string;
}

const MOUNT = `Mount the pod's service account at ${ACCOUNT_DIR} in the sidecar, and leave automountServiceAccountToken on.`;

const FIXES = {
  no_server: "KUBERNETES_SERVICE_HOST and _PORT name no server. Run in a pod, or turn --kube-events off.",
  no_token: `There is no readable token. ${MOUNT}`,
  no_ca: `There is no readable ca.crt. ${MOUNT}`,
  certificate:
    "The service account's ca.crt does not vouch for the server. Check for a proxy that intercepts TLS, and the node's clock.",
  unreachable: "Check that the API server is up, and that no NetworkPolicy keeps the pod from it.",
  unauthorized: "The API server does not accept the token. If the service account was made anew, restart the pod.",
  unavailable: "The API server is failing or overloaded. Nothing is to be done here: the next Event tries again.",
  rejected: "The API server refused the Event. Check for an admission policy or webhook on events.",
};

/** Only the status is told: the answer's text is the server's, and may quote anything. */
export function explainFailure(answer: Answer, namespace: string): Problem {
  if ("problem" in answer) return { cause: answer.problem, error: answer.error, fix: FIXES[answer.problem] };
  const { status, body } = answer;
  const error = `HTTP ${status}`;
  if (status === 401) return { cause: "unauthorized", error, fix: FIXES.unauthorized };
  if (status === 429 || status >= 500) return { cause: "unavailable", error, fix: FIXES.unavailable };
  // LabelLimit answers 403 too, and no permission mends that.
  if (status !== 403 || /admission ?(webhook|policy)|exceeded quota/i.test(body)) {
    return { cause: "rejected", error, namespace, fix: FIXES.rejected };
  }
  const fix = `Give the pod's service account "create" and "patch" on "events" in namespace ${namespace}. The chart's eventsRole does that: see docs/guides/install.md#kubernetes-events.`;
  return { cause: "forbidden", error, namespace, fix };
}

/** A namespace that is being deleted takes no Events, and that is nobody's fault. */
export function isNamespaceGone(answer: Answer): boolean {
  return "status" in answer && (answer.status === 404 || answer.body.includes("NamespaceTerminating"));
}

const MAX_REMEMBERED = 100;

/** The problems that were told and have not gone since. */
export class ReportedProblems {
  private problems: Problem[] = [];

  /** True if it is to be told now. */
  add(problem: Problem): boolean {
    const told = this.problems.some(
      ({ cause, namespace }) => cause === problem.cause && namespace === problem.namespace,
    );
    if (told || (problem.namespace !== undefined && this.problems.length >= MAX_REMEMBERED)) return false;
    this.problems.push(problem);
    return true;
  }

  worksIn(namespace: string): void {
    this.problems = this.problems.filter((problem) => (problem.namespace ?? namespace) !== namespace);
  }
}
