import { constants, statSync } from "node:fs";
import { attempt, type Limits, type ToolResult } from "../host.ts";
import { hasAccess } from "./files.ts";

const MAX_STDERR_BYTES = 200;

/** Relative entries of PATH are left out: the working directory may be anyone's. */
export function findProgram(name: string): string | undefined {
  return (process.env.PATH ?? "")
    .split(":")
    .filter((directory) => directory.startsWith("/"))
    .map((directory) => `${directory}/${name}`)
    .find((path) => hasAccess(path, constants.X_OK) && attempt(() => statSync(path).isFile()));
}

export async function runProgram(
  name: string,
  args: readonly string[],
  limits: Limits,
  onLine?: (line: string) => void,
): Promise<ToolResult> {
  const path = findProgram(name);
  if (path === undefined) return { failure: "missing" };
  const { spawn } = await import("node:child_process");
  // A py-spy that fails takes 30 MiB more if it is asked for a backtrace.
  const env = { ...process.env, RUST_LIB_BACKTRACE: "0" };
  // The tool gets its own process group, so that whatever it starts is killed with it.
  const child = attempt(() => spawn(path, args, { stdio: ["ignore", "pipe", "pipe"], detached: true, env }));
  child?.on("error", () => {});
  const pid = child?.pid;
  if (!child || pid === undefined) return { failure: "failed" };
  return new Promise((resolve) => {
    let output = "";
    let stderr = "";
    const killGroup = (): void => {
      // Once the tool is reaped, its pid may be reused.
      if (child.exitCode === null && child.signalCode === null) attempt(() => process.kill(-pid, "SIGKILL"));
    };
    const finish = (result: ToolResult): void => {
      clearTimeout(timer);
      process.off("exit", killGroup);
      killGroup();
      child.stdout.destroy();
      child.stderr.destroy();
      resolve(result);
    };
    const timer = setTimeout(finish, limits.timeoutMs, { failure: "timeout" });
    process.on("exit", killGroup);
    for (const stream of [child.stdout, child.stderr]) stream.on("error", () => finish({ failure: "failed" }));
    child.stderr.on("data", (chunk: Buffer) => {
      stderr += chunk.toString("latin1", 0, MAX_STDERR_BYTES - stderr.length);
    });
    child.stdout.setEncoding("utf8").on("data", (chunk: string) => {
      output += chunk;
      if (onLine) {
        const lines = output.split("\n");
        output = lines.pop() ?? "";
        for (const line of lines) onLine(line);
      }
      if (output.length > limits.maxBytes) finish({ failure: "too_long" });
    });
    child.on("close", (status) => finish(status === 0 ? { output } : { failure: "failed", stderr }));
  });
}
