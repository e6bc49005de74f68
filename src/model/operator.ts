/** Why the operator's own metrics cannot be read. */
export type MetricsProblem =
  | { problem: "off" | "disabled" | "not_listening" | "no_token" | "forbidden" }
  | { problem: "needs_token"; port: string }
  /** `error` is an errno or a fixed phrase, and never text from the reply. */
  | { problem: "failed"; error: string };
