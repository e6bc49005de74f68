import type { ClientRequest } from "node:http";
import { errnoError, type HttpReply, type HttpsRequest, type Limits } from "../host.ts";

// TLS costs megabytes of memory, so the first HTTPS request loads it.
// An `import` of node:http would cost megabytes too, since it loads Node's WebSocket client.
const { request } = process.getBuiltinModule("node:http");

export async function httpsRequest({ body, limits, ...options }: HttpsRequest): Promise<HttpReply> {
  const https = process.getBuiltinModule("node:https");
  return readReply(https.request({ ...options, agent: false, rejectUnauthorized: true }).end(body), limits);
}

/** The operator's certificate is usually self-signed, so `findEndpoint` checks instead who listens on the port. */
export async function localGet(url: string, limits: Limits, token?: string): Promise<HttpReply> {
  const send = url.startsWith("https:") ? process.getBuiltinModule("node:https").request : request;
  const headers = token === undefined ? {} : { authorization: `Bearer ${token}` };
  return readReply(send(url, { agent: false, headers, rejectUnauthorized: false }).end(), limits);
}

export async function localPost(url: string, body: object, limits: Limits): Promise<HttpReply> {
  const options = { agent: false, method: "POST", headers: { "content-type": "application/json" } };
  return readReply(request(url, options).end(JSON.stringify(body)), limits);
}

/** Stops reading a body that is longer than the limit. */
function readReply(outgoing: ClientRequest, limits: Limits): Promise<HttpReply> {
  const timer = setTimeout(() => outgoing.destroy(errnoError("ETIMEDOUT", "no answer")), limits.timeoutMs);
  return new Promise<HttpReply>((resolve, reject) => {
    // Node gives an HTTP 101 neither as a response nor as an error, and the request is then past destroying.
    outgoing.on("upgrade", (response, socket) => {
      resolve({ status: response.statusCode ?? 0, body: "" });
      socket.destroy();
    });
    outgoing.on("error", reject).on("response", (response) => {
      let body = "";
      const status = response.statusCode ?? 0;
      response.setEncoding("utf8").on("error", reject);
      response.on("data", (chunk: string) => {
        body += chunk;
        if (body.length <= limits.maxBytes) return;
        resolve({ status, body, isCut: true });
        outgoing.destroy();
      });
      response.on("end", () => resolve({ status, body }));
    });
  }).finally(() => clearTimeout(timer));
}
