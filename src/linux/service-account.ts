import { attempt, type Files } from "./host.ts";

// The kubelet rotates the files of the pod's service account, so each use reads them again.

export const ACCOUNT_DIR = "/var/run/secrets/kubernetes.io/serviceaccount";
const MAX_FILE_BYTES = 1024 * 1024;
const PRINTABLE_ASCII = /^[!-~]+$/;

export function readAccountFile(host: Pick<Files, "withFile">, name: string): string | undefined {
  const path = `${ACCOUNT_DIR}/${name}`;
  const content = attempt(() =>
    host.withFile(path, (file) => file.read(0, Math.min(file.size, MAX_FILE_BYTES)), { followLink: true }),
  );
  return content?.toString().trim();
}

/** Undefined unless the token is fit for an HTTP header. */
export function readToken(host: Pick<Files, "withFile">): string | undefined {
  const token = readAccountFile(host, "token");
  return token !== undefined && PRINTABLE_ASCII.test(token) ? token : undefined;
}
