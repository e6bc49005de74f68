import { attempt } from "../../linux/errors.ts";
import type { Files } from "../../linux/host.ts";
import { copyString } from "../../linux/printable.ts";
import { readArgv } from "../../linux/proc/process.ts";
import type { Proc } from "./command-line.ts";

const HOST = /^\w[\w.:%-]{0,252}$/;

/** The host to which Ansible's ssh connection has sent this process. Undefined for any other program. */
export function readSshHost(host: Files, { pid, stat }: Proc): string | undefined {
  if (!["ssh", "sftp", "scp"].includes(stat.comm)) return undefined;
  const argv = attempt(() => readArgv(host, pid)) ?? [];
  // Ansible always sets this option. In another ssh command, the argument in the host's place may be a secret.
  if (!argv.some((arg) => arg.startsWith("ConnectTimeout="))) return undefined;
  // ssh has the remote command as its last argument. sftp and scp have the host in brackets.
  const inBrackets = argv.slice(-2).flatMap((arg) => /^\[([^\]]+)\](:|$)/.exec(arg)?.[1] ?? []);
  const name = stat.comm === "ssh" ? argv.at(-2) : inBrackets[0];
  return name !== undefined && HOST.test(name) ? copyString(name) : undefined;
}
