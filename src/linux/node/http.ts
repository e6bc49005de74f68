import type { ClientRequest } from "node:http";
import { errnoError } from "../errors.ts";
import type { HttpReply, HttpsRequest, Limits } from "../host.ts";

/** TLS costs megabytes of memory, so the first request loads it. */
export async function httpsRequest({ body, limits, ...options }: HttpsRequest): Promise<HttpReply> {
  const https = await import("node:https");
  return readReply(https.request({ ...options, agent: false, rejectUnauthorized: true }).end(body), limits);
}

export async function httpGet(url: string, limits: Limits): Promise<HttpReply> {
  const http = await import("node:http");
  return readReply(http.get(url, { agent: false }), limits);
}

/** A body that is longer than the limit is cut. */
function readReply(outgoing: ClientRequest, limits: Limits): Promise<HttpReply> {
  const timer = setTimeout(() => outgoing.destroy(errnoError("ETIMEDOUT", "no answer")), limits.timeoutMs);
  return new Promise<HttpReply>((resolve, reject) => {
    outgoing.on("error", reject).on("response", (response) => {
      let text = "";
      response.setEncoding("utf8").on("error", reject);
      response.on("data", (chunk: string) => {
        text = (text + chunk).slice(0, limits.maxBytes);
      });
      response.on("end", () => resolve({ status: response.statusCode ?? 0, body: text }));
    });
  }).finally(() => clearTimeout(timer));
}
