import { basename } from "node:path";
import { copyString, printableBytes } from "../linux/printable.ts";
import { parseResource } from "./resource.ts";

/** What a process is, judged by argv alone. Only these fields are kept, since the rest of argv can hold secrets. */
export type Command =
  | ({ kind: "runner" } & RunnerArgs)
  /** `ansible-runner worker`, as in an AWX job pod, which receives its job on stdin. */
  | { kind: "job_runner" }
  | { kind: "playbook" }
  /** `marked`: the script ends in `&& sleep 0`, as Ansible's own commands do before ansible-core 2.21. */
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

/** What Ansible before 2.21 appends to every command that it builds itself, and not to `raw`. */
const ANSIBLE_TAIL = " && sleep 0";
const BECOME_GREETING = /^echo BECOME-SUCCESS-\w+ ; /;
const PYTHON = /^(platform-)?(python|pypy)[\d.]*[a-z]{0,2}(-dbg)?$/;

export function isPython(path: string): boolean {
  return PYTHON.test(basename(path));
}

/** Skips the interpreter's own options. What is left is a script, `-m`, `-c` or `-` with its arguments, or nothing. */
export function pythonTarget(args: readonly string[]): string[] {
  let index = 0;
  for (let arg = args[0]; arg !== undefined; arg = args[index]) {
    if (/^-[bBdEiIOPqRsStuvx3]*[WX]$/.test(arg) || arg === "--check-hash-based-pycs") index += 2;
    else if (/^-([bBdEiIOPqRsStuvx3]+|[bBdEiIOPqRsStuvx3]*[WX].+)$/.test(arg)) index += 1;
    else break;
  }
  return args.slice(index);
}

/** Splits a simple shell command into words. Undefined if it has a pipe, a redirect or a second command. */
export function splitWords(command: string): string[] | undefined {
  const piece = /( +)|'([^']*)'|"([^"$`\\]*)"|([^\s'"\\;&|<>()$`#]+)/y;
  const words: string[] = [];
  let inWord = false;
  while (piece.lastIndex < command.length) {
    const match = piece.exec(command);
    if (!match) return undefined;
    const text = match[2] ?? match[3] ?? match[4];
    if (text !== undefined) words.push((inWord ? words.pop() : "") + text);
    inWord = text !== undefined;
  }
  return words;
}

export type Launches = "shell" | "module_file" | "module_on_stdin" | "other";

/** The script of an `sh -c`, or undefined for any other argv. */
export function shellScript(argv: readonly string[]): string | undefined {
  return /^(ba|da|a|k|z)?sh$/.test(basename(argv[0] ?? "")) && argv[1] === "-c" ? argv[2] : undefined;
}

export function hasAnsibleTail(script: string): boolean {
  return script.endsWith(ANSIBLE_TAIL);
}

/** What the script of an `sh -c` starts, if it has the form of those that Ansible writes to start a module. */
export function shellLaunches(script: string): Launches {
  const marked = hasAnsibleTail(script);
  if (marked && /\/AnsiballZ_[^/]+$/.test(script)) return "module_file";
  const words =
    splitWords((marked ? script.slice(0, -ANSIBLE_TAIL.length) : script).replace(BECOME_GREETING, "")) ?? [];
  if (!marked && shellScript(words) !== undefined) return "shell";
  if (/\/AnsiballZ_[^/]+$/.test(words.at(-1) ?? "")) return "module_file";
  const start = words.findIndex((word) => !/^\w+=/.test(word) && basename(word) !== "env");
  const program = words[start];
  // `script` copies the user's program, whatever its name, into an ansible-tmp directory.
  if (program === undefined || program.includes("/ansible-tmp-")) return "other";
  // The interpreter can have any name.
  return pythonTarget(words.slice(start + 1)).length === 0 ? "module_on_stdin" : "other";
}

const MAX_JOB_LENGTH = 64;

export interface RunnerArgs {
  directory: string;
  ident: string | undefined;
  artifactDir: string | undefined;
}

/** Reads `run DIR … -i IDENT`, and the `… -i IDENT run DIR` of old operators. */
export function parseRunnerArgs(args: readonly string[]): RunnerArgs | undefined {
  const run = args[0] === "run" ? 0 : args.lastIndexOf("run", -2);
  if (run < 0) return undefined;
  const next = args[run + 1];
  const directory = next?.startsWith("-") ? (args.find((arg) => parseResource(arg)) ?? args.at(-1)) : next;
  if (directory === undefined) return undefined;
  return {
    directory: copyString(directory),
    ident: optionValue(args, "-i") ?? optionValue(args, "--ident"),
    artifactDir: optionValue(args, "--artifact-dir"),
  };
}

export function optionValue(args: readonly string[], option: string): string | undefined {
  const index = args.findLastIndex((arg) => arg === option || arg.startsWith(`${option}=`));
  const value = args[index] === option ? args[index + 1] : args[index]?.slice(option.length + 1);
  return value ? copyString(value) : undefined;
}

/** Splits `DIR/artifacts/IDENT`, the path that the runner exports to its descendants. */
export function parseArtifactsPath(path: string): { directory: string; ident: string } | undefined {
  const [, directory, ident] = /^(.*)\/artifacts\/([^/]+)\/?$/s.exec(path) ?? [];
  return directory === undefined || ident === undefined ? undefined : { directory, ident };
}

export function toJobId(ident: string): string {
  return printableBytes(ident, MAX_JOB_LENGTH);
}
