import { attempt, type Host, type OpenFile } from "../../linux/host.ts";
import type { Resource } from "../resource.ts";
import { readStartMs } from "./directory.ts";
import { asText, member } from "./event.ts";
import type { ResourceMetadata } from "./types.ts";

/** The file holds the spec three times. Parsing more than this would cost too much memory. */
const MAX_BYTES = 1024 * 1024;
const UID = /^[\w-]{1,64}$/;

/** Reads the copy of the resource that the operator hands to each run. The file also holds the spec's secrets. */
export function readRunMetadata(host: Host, runDir: string, resource: Resource): ResourceMetadata | undefined {
  const read = (file: OpenFile): { variables: unknown; writtenMs: number } | undefined =>
    file.size > MAX_BYTES
      ? undefined
      : { variables: JSON.parse(file.read(0, file.size).toString()), writtenMs: file.mtimeMs };
  const { variables, writtenMs = 0 } = attempt(() => host.withFile(`${runDir}/../../env/extravars`, read)) ?? {};
  const key = `_${resource.group}_${resource.kind.toLowerCase()}`.replace(/[.-]/g, "_");
  const metadata = member(member(variables, key), "metadata");
  if (typeof metadata !== "object" || metadata === null) return undefined;
  // The operator's markUnsafe option wraps each string in an object.
  const text = (value: unknown): string | undefined => asText(member(value, "__ansible_unsafe") ?? value);
  const uid = text(member(metadata, "uid"));
  const isBeingDeleted = Boolean(text(member(metadata, "deletionTimestamp")));
  // The operator writes the file anew just before each run, so a file that is younger than this run is the next run's.
  const isOfLaterRun = writtenMs > (attempt(() => readStartMs(host, runDir)) ?? writtenMs);
  return {
    uid: uid !== undefined && UID.test(uid) ? uid : undefined,
    finalizer: isBeingDeleted && isOfLaterRun ? undefined : isBeingDeleted,
  };
}
