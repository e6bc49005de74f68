import type { Resource } from "./runner.ts";

/** The RESOURCE that names it on a command line: `Kind/namespace/name`, or `Kind/name` if it has no namespace. */
export function resourceSelector({ kind, namespace, name }: Resource): string {
  return [kind, namespace, name].filter(Boolean).join("/");
}

/** Takes a job id too, the Kind in any letter case, and a space after the Kind, as `ps` prints it. */
export function matchesSelector(
  selector: string,
  { resource, job }: { resource?: Resource | undefined; job?: string | undefined },
): boolean {
  if (job && selector === job) return true;
  const [, kind, rest] = /^([^/ ]+)[/ ](.+)$/.exec(selector) ?? [];
  if (!resource || kind?.toLowerCase() !== resource.kind.toLowerCase()) return false;
  return `${resource.kind}/${rest}` === resourceSelector(resource);
}
