import { once } from "node:events";
import { type AddressInfo, connect, createServer } from "node:net";
import { attempt, type Child, type TrialSubjects } from "../host.ts";
import { findProgram } from "./tools.ts";

const TIMEOUT_MS = 5000;
const GREETING = "a trial of ss";

export const trialSubjects: TrialSubjects = {
  startChild: () => start(process.execPath, ["-e", "process.stdin.resume()"])?.child,

  async startPython() {
    const python = findProgram("python3");
    const started = python && start(python, ["-I", "-S", "-c", "import os; os.write(1, b'.'); os.read(0, 1)"]);
    if (!started) return undefined;
    if (await started.hasWritten()) return started.child;
    void started.child.stop();
    return undefined;
  },

  async connect() {
    const signal = AbortSignal.timeout(TIMEOUT_MS);
    const server = createServer((socket) => socket.on("error", () => {}).write(GREETING));
    try {
      await once(server.listen(0, "127.0.0.1"), "listening", { signal });
      const client = connect({ port: (server.address() as AddressInfo).port, host: "127.0.0.1" });
      await once(client, "data", { signal }).catch(() => client.destroy());
      return client.destroyed ? undefined : { close: () => void client.destroy() };
    } catch {
      return undefined;
    } finally {
      server.close();
    }
  },
};

/** The program must exit when its stdin closes, so that it never outlives the watchdog. */
function start(program: string, args: string[]): { child: Child; hasWritten(): Promise<boolean> } | undefined {
  const { spawn } = process.getBuiltinModule("node:child_process");
  const spawned = attempt(() => spawn(program, args, { stdio: ["pipe", "pipe", "ignore"] }));
  const pid = spawned?.on("error", () => {}).pid;
  if (!spawned || pid === undefined) return undefined;
  const ended = new Promise<string | null>((resolve) => spawned.on("exit", (_, signal) => resolve(signal)));
  const stop = (): Promise<string | null> => {
    spawned.stdin.destroy();
    spawned.stdout.destroy();
    return ended;
  };
  const hasWritten = (): Promise<boolean> => {
    const written = once(spawned.stdout, "data", { signal: AbortSignal.timeout(TIMEOUT_MS) });
    return Promise.race([written.then(Boolean), ended.then(() => false)]).catch(() => false);
  };
  return { child: { pid, stop }, hasWritten };
}
