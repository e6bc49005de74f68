import { basename } from "node:path";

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
