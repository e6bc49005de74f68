import { failure } from "./errors.ts";
import type { HttpsRequest } from "./host.ts";

/** TLS costs megabytes, so it is loaded by the first request. A longer body is cut. */
export async function httpsRequest(request: HttpsRequest): Promise<{ status: number; body: string }> {
  const https = await import("node:https");
  const { body, limits, ...options } = request;
  let timer: NodeJS.Timeout | undefined;
  return new Promise<{ status: number; body: string }>((resolve, reject) => {
    const outgoing = https.request({ ...options, agent: false, rejectUnauthorized: true }, (response) => {
      let text = "";
      response.setEncoding("utf8").on("error", reject);
      response.on("data", (chunk: string) => {
        text = (text + chunk).slice(0, limits.maxBytes);
      });
      response.on("end", () => resolve({ status: response.statusCode ?? 0, body: text }));
    });
    timer = setTimeout(() => outgoing.destroy(failure("ETIMEDOUT", "no answer")), limits.timeoutMs);
    outgoing.on("error", reject).end(body);
  }).finally(() => clearTimeout(timer));
}
