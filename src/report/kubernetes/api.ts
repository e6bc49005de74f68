import { attempt, errorCode } from "../../linux/errors.ts";
import type { Host } from "../../linux/host.ts";

// Two requests need no client library, which would add tens of megabytes.

export const ACCOUNT_DIR = "/var/run/secrets/kubernetes.io/serviceaccount";
const MAX_FILE_BYTES = 1024 * 1024;
const LIMITS = { timeoutMs: 10_000, maxBytes: 4096 };

export type ApiHost = Pick<Host, "withFile" | "request">;
export type Environment = Readonly<Record<string, string | undefined>>;

/** Why no request could be made, or why it had no answer. `error` is an errno or the like, never a message. */
export interface NoAnswer {
  problem: "no_server" | "no_token" | "no_ca" | "certificate" | "unreachable";
  error?: string;
}

export type Answer = { status: number; body: string } | NoAnswer;

interface Access {
  hostname: string;
  port: number;
  token: string;
  ca: string;
}

/** Read for every request, as the kubelet rotates both files. */
function readAccess(host: ApiHost, env: Environment): Access | NoAnswer {
  const hostname = env.KUBERNETES_SERVICE_HOST?.replace(/^\[(.*)\]$/, "$1");
  const port = Number(env.KUBERNETES_SERVICE_PORT || 443);
  if (!hostname || !Number.isInteger(port) || port < 1 || port > 65_535) return { problem: "no_server" };
  const token = readAccountFile(host, "token");
  if (!token || !/^[!-~]+$/.test(token)) return { problem: "no_token" };
  // With an empty `ca`, Node would trust its built-in authorities.
  const ca = readAccountFile(host, "ca.crt");
  return ca ? { hostname, port, token, ca } : { problem: "no_ca" };
}

/** Never rejects. */
export async function callApi(
  host: ApiHost,
  env: Environment,
  { method, path, body }: { method: "POST" | "PATCH"; path: string; body: object },
): Promise<Answer> {
  const access = readAccess(host, env);
  if ("problem" in access) return access;
  const { token, ...server } = access;
  const headers = {
    authorization: `Bearer ${token}`,
    accept: "application/json",
    "content-type": method === "POST" ? "application/json" : "application/merge-patch+json",
    "user-agent": "ansible-watchdog",
  };
  try {
    return await host.request({ ...server, method, path, headers, body: JSON.stringify(body), limits: LIMITS });
  } catch (thrown) {
    const error = errorCode(thrown);
    return { problem: /CERT|UNABLE_TO_/.test(error) ? "certificate" : "unreachable", error };
  }
}

function readAccountFile(host: ApiHost, name: string): string | undefined {
  return attempt(() =>
    host.withFile(`${ACCOUNT_DIR}/${name}`, (file) => file.read(0, Math.min(file.size, MAX_FILE_BYTES)), {
      followLink: true,
    }),
  )
    ?.toString()
    .trim();
}
