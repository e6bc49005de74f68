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
  // Two of the four forms have four parts, so the Kind is found by its capital: groups and versions are lower case.
  const kindAt = parts.findIndex((part) => /^[A-Z]/.test(part));
  const partsAfterKind = parts.length - kindAt - 1;
  if (kindAt < 1 || kindAt > 2 || partsAfterKind < 1 || partsAfterKind > 2) return undefined;
  const part = (index: number): string => parts[index] ?? "";
  return {
    group: part(kindAt - 2),
    version: part(kindAt - 1),
    kind: part(kindAt),
    namespace: partsAfterKind === 2 ? part(kindAt + 1) : "",
    name: part(kindAt + partsAfterKind),
  };
}

export function resourceKey(resource: Resource | undefined): string {
  return resource ? [resource.group, resource.version, resource.kind, resource.namespace, resource.name].join("/") : "";
}

/** Undefined unless every part is fit for a log, a label and a terminal. Only the group and the namespace may be empty. */
export function parseResourceKey(key: string): Resource | undefined {
  const [group = "", version = "", kind = "", namespace = "", name = "", ...more] = key.split("/");
  const isValid = version && kind && name && more.length === 0 && /^[!-~]{1,1024}$/.test(key);
  return isValid ? { group, version, kind, namespace, name } : undefined;
}

export type Kind = Pick<Resource, "group" | "version" | "kind">;

export function kindKey({ group, version, kind }: Kind): string {
  return `${group}/${version}/${kind}`;
}

/** The `kindKey` at the start of a `resourceKey`. */
export function kindKeyOf(key: string): string {
  return key.split("/", 3).join("/");
}

export function parseKindKey(key: string): Kind {
  const [group = "", version = "", kind = ""] = key.split("/");
  return { group, version, kind };
}

/** The RESOURCE argument of a command: `Kind/namespace/name`, or `Kind/name` for a cluster-scoped resource. */
export function resourceSelector({ kind, namespace, name }: Resource): string {
  return [kind, namespace, name].filter(Boolean).join("/");
}

/** A selector may also be a job id. The Kind may be in any letter case and be followed by a space, as in `ps`. */
export function matchesSelector(
  selector: string,
  { resource, job }: { resource?: Resource | undefined; job?: string | undefined },
): boolean {
  if (job && selector === job) return true;
  const [, kind, rest] = /^([^/ ]+)[/ ](.+)$/.exec(selector) ?? [];
  if (!resource || kind?.toLowerCase() !== resource.kind.toLowerCase()) return false;
  return `${resource.kind}/${rest}` === resourceSelector(resource);
}
