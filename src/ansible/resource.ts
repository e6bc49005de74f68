import { normalize } from "node:path";

export interface Resource {
  group: string;
  version: string;
  kind: string;
  namespace: string;
  name: string;
}

const OPERATOR_PREFIX = "/ansible-operator/runner/";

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

export function kindKey({ group, version, kind }: Pick<Resource, "group" | "version" | "kind">): string {
  return `${group}/${version}/${kind}`;
}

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
