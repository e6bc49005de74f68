import { basename } from "node:path";
import type { Process, ProcessTable } from "../../linux/caches/process-table.ts";
import { copyString, printableBytes } from "../../linux/printable.ts";
import { parseRunnerArgs, type RunnerArgs } from "./runner-args.ts";
import { hasAnsibleTail, isPython, type Launches, pythonTarget, shellLaunches, shellScript } from "./shell.ts";

/** What a process is, judged by argv alone. Only these fields are kept, since the rest of argv can hold secrets. */
export type Command =
  | ({ kind: "runner" } & RunnerArgs)
  /** `ansible-runner worker`, as in an AWX job pod, which receives its job on stdin. */
  | { kind: "job_runner" }
  | { kind: "playbook" }
  | { kind: "shell"; launches: Launches; marked: boolean }
  | { kind: "async_wrapper"; workerPid: number | undefined }
  /** `script` is set for the argv of an AnsiballZ wrapper. WANT_JSON and binary modules take an argument. */
  | { kind: "module_file"; name: string; script: string | undefined; workerPid?: number }
  | { kind: "bare_python" }
  /** A helper is idle by design, and may be shared between runs. */
  | { kind: "helper"; type: "turbo_server" | "ssh_master" | "resource_tracker" }
  /** The server from which Python's multiprocessing forks a pool's processes, or one of those. */
  | { kind: "forkserver" }
  | { kind: "operator" }
  | { kind: "watchdog" };

/** The processes that run a task's code with the interpreter that the inventory names. */
export const TASK_KINDS: ReadonlySet<string> = new Set(["async_wrapper", "module_file", "bare_python"]);

/** With one of these arguments, ansible-operator only prints something. */
const NOT_A_MANAGER = /^(version|completion|help|--help|-h)$/;
const RESOURCE_TRACKER = /^from multiprocessing\.\w+_tracker /;
const FORKSERVER = /^(import sys; )?from multiprocessing\.forkserver import main; /;
const NODE_OPTION_WITH_VALUE = /^(--import|--require|-r)$/;

export type Proc = Process<Command>;
export type Table = ProcessTable<Command>;

/** What argv does not show. Each function reads a file, so it is called only where argv leaves a doubt. */
export interface ProgramFacts {
  isPython(): boolean;
  /** Whether a script of Node's is the very file that this watchdog runs. */
  isOwnScript(script: string): boolean;
}

export function describeCommand(argv: readonly string[], facts?: ProgramFacts): Command | undefined {
  const [path = "", ...args] = argv;
  const program = basename(path);
  if (isPython(path)) return describePython(pythonTarget(args));
  const script = shellScript(argv);
  if (script !== undefined) return { kind: "shell", launches: shellLaunches(script), marked: hasAnsibleTail(script) };
  if (/^ssh: .*\[mux\]/.test(path)) return { kind: "helper", type: "ssh_master" };
  if (program === "ansible-operator")
    return args.some((arg) => NOT_A_MANAGER.test(arg)) ? undefined : { kind: "operator" };
  if (looksLikeWatchdog(argv)) {
    const file = nodeScript(argv) ?? "";
    return basename(file) === "ansible-watchdog" || facts?.isOwnScript(file) ? { kind: "watchdog" } : undefined;
  }
  const asPython = path === "" ? undefined : describePython(pythonTarget(args));
  if (asPython && TASK_KINDS.has(asPython.kind) && facts?.isPython()) return asPython;
  // A binary module, or a script in another language, followed by its arguments file.
  const name = moduleName(path) ?? (basename(args[1] ?? "") === "args" ? moduleName(args[0] ?? "") : undefined);
  return name === undefined ? undefined : { kind: "module_file", name, script: undefined };
}

/** Whether argv is that of a watchdog's command. Another program's dist/cli.js looks the same. */
export function looksLikeWatchdog(argv: readonly string[]): boolean {
  return /(^|\/)(cli\.js|ansible-watchdog)$/.test(nodeScript(argv) ?? "");
}

function nodeScript([path = "", ...args]: readonly string[]): string | undefined {
  if (!/^node(js)?$/.test(basename(path))) return undefined;
  return args.find((arg, index) => !arg.startsWith("-") && !NODE_OPTION_WITH_VALUE.test(args[index - 1] ?? ""));
}

function describePython(target: readonly string[]): Command | undefined {
  const [first, second = ""] = target;
  if (first === undefined) return { kind: "bare_python" };
  if (first === "-c" && FORKSERVER.test(second)) return { kind: "forkserver" };
  if (first === "-c") return RESOURCE_TRACKER.test(second) ? { kind: "helper", type: "resource_tracker" } : undefined;
  const [script = "", ...args] = first === "-m" ? target.slice(1) : target;
  const program = basename(script);
  if (/turbo[./]server(\.py)?$/.test(script)) return { kind: "helper", type: "turbo_server" };
  if (program === "ansible-operator") return { kind: "operator" };
  // Ad-hoc `ansible` and `python -m ansible playbook` have the same workers.
  if (/^ansible(-playbook|\.cli\.playbook)?$/.test(program)) return { kind: "playbook" };
  if (program === "ansible-runner" || program === "ansible_runner") {
    if (args[0] === "worker") return args.includes("cleanup") ? undefined : { kind: "job_runner" };
    const runner = parseRunnerArgs(args);
    return runner && { kind: "runner", ...runner };
  }
  // A task's directory is named after its worker.
  const workerPid = Number(/\/ansible-tmp-[\d.]+-(\d+)-\d+\/[^/]+$/.exec(script)?.[1]) || undefined;
  if (program === "async_wrapper.py") return { kind: "async_wrapper", workerPid };
  const name = moduleName(script);
  if (name === undefined) return undefined;
  return { kind: "module_file", name, script: args.length === 0 ? copyString(script) : undefined, workerPid };
}

function moduleName(path: string): string | undefined {
  const name = /^AnsiballZ_(.+?)(\.py)?$/s.exec(basename(path))?.[1];
  return name === undefined ? undefined : printableBytes(name, 100);
}
