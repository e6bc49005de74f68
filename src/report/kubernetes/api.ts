import { errorCode } from "../../linux/errors.ts";
import type { Host } from "../../linux/host.ts";
import { readAccountFile, readToken } from "../../linux/service-account.ts";

// Posting Events takes two kinds of request. A client library would add tens of megabytes of memory for them.

const LIMITS = { timeoutMs: 10_000, maxBytes: 4096 };

export type ApiHost = Pick<Host, "withFile" | "request">;

/** Why no request could be made, or why none was answered. `error` is a code such as an errno, never a message. */
interface NoResponse {
  problem: "no_server" | "no_token" | "no_ca" | "certificate" | "unreachable";
  error?: string;
}

export type ApiResult = { status: number; body: string } | NoResponse;

/** Never rejects. */
export async function callApi(
  host: ApiHost,
  env: NodeJS.ProcessEnv,
  { method, path, body }: { method: "POST" | "PATCH"; path: string; body: object },
): Promise<ApiResult> {
  const hostname = env.KUBERNETES_SERVICE_HOST?.replace(/^\[(.*)\]$/, "$1");
  const port = Number(env.KUBERNETES_SERVICE_PORT || 443);
  if (!hostname || !Number.isInteger(port) || port < 1 || port > 65_535) return { problem: "no_server" };
  const token = readToken(host);
  if (!token) return { problem: "no_token" };
  // With an empty `ca`, Node would trust its built-in authorities.
  const ca = readAccountFile(host, "ca.crt");
  if (!ca) return { problem: "no_ca" };
  const headers = {
    authorization: `Bearer ${token}`,
    accept: "application/json",
    "content-type": method === "POST" ? "application/json" : "application/merge-patch+json",
    "user-agent": "ansible-watchdog",
  };
  try {
    return await host.request({
      hostname,
      port,
      ca,
      method,
      path,
      headers,
      body: JSON.stringify(body),
      limits: LIMITS,
    });
  } catch (thrown) {
    const error = errorCode(thrown);
    return { problem: /CERT|UNABLE_TO_/.test(error) ? "certificate" : "unreachable", error };
  }
}
