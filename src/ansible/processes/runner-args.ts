import { copyString, printableBytes } from "../../linux/printable.ts";
import { parseResource } from "../resource.ts";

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
