import { normalize } from "node:path";
import { own } from "../proc/text.ts";

export interface Resource {
  group: string;
  version: string;
  kind: string;
  namespace: string;
  name: string;
}

export interface RunnerArgs {
  directory: string;
  ident: string | undefined;
  artifactDir: string | undefined;
}

const OPERATOR_PREFIX = "/ansible-operator/runner/";

/** Reads `run DIR … -i IDENT`, and the `… -i IDENT run DIR` of old operators. */
export function parseRunnerArgs(args: readonly string[]): RunnerArgs | undefined {
  const run = args[0] === "run" ? 0 : args.lastIndexOf("run", -2);
  if (run < 0) return undefined;
  const next = args[run + 1];
  const directory = next?.startsWith("-") ? (args.find((arg) => parseResource(arg)) ?? args.at(-1)) : next;
  if (directory === undefined) return undefined;
  return {
    directory: own(directory),
    ident: optionValue(args, "-i") ?? optionValue(args, "--ident"),
    artifactDir: optionValue(args, "--artifact-dir"),
  };
}

export function optionValue(args: readonly string[], option: string): string | undefined {
  const index = args.findLastIndex((arg) => arg === option || arg.startsWith(`${option}=`));
  const value = args[index] === option ? args[index + 1] : args[index]?.slice(option.length + 1);
  return value ? own(value) : undefined;
}

/** Reads `…/ansible-operator/runner/[group/]version/Kind/[namespace/]name`. */
export function parseResource(directory: string): Resource | undefined {
  const path = normalize(directory);
  const start = path.indexOf(OPERATOR_PREFIX);
  if (start < 0) return undefined;
  const parts = path
    .slice(start + OPERATOR_PREFIX.length)
    .split("/")
    .filter(Boolean);
  if (!parts.every((part) => /^[!-~]{1,253}$/.test(part))) return undefined;
  // Two of the four shapes have four parts. Groups and versions are lower case.
  const kindAt = parts.findIndex((part) => /^[A-Z]/.test(part));
  const after = parts.length - kindAt - 1;
  if (kindAt < 1 || kindAt > 2 || after < 1 || after > 2) return undefined;
  const part = (index: number): string => parts[index] ?? "";
  return {
    group: part(kindAt - 2),
    version: part(kindAt - 1),
    kind: part(kindAt),
    namespace: after === 2 ? part(kindAt + 1) : "",
    name: part(kindAt + after),
  };
}

export function resourceKey(resource: Resource | undefined): string {
  return resource ? [resource.group, resource.version, resource.kind, resource.namespace, resource.name].join("/") : "";
}

/** Splits `DIR/artifacts/IDENT`, which the runner exports to all below it. */
export function parseArtifactsPath(path: string): { directory: string; ident: string } | undefined {
  const [, directory, ident] = /^(.*)\/artifacts\/([^/]+)\/?$/s.exec(path) ?? [];
  return directory === undefined || ident === undefined ? undefined : { directory, ident };
}

export function kindKey({ group, version, kind }: Pick<Resource, "group" | "version" | "kind">): string {
  return `${group}/${version}/${kind}`;
}
