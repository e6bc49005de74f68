import { attempt } from "../../linux/errors.ts";
import type { Host } from "../../linux/host.ts";
import type { Resource } from "../resource.ts";
import { asText, member } from "./event.ts";
import type { ResourceMetadata } from "./types.ts";

/** The file holds the spec three times. Parsing more than this would cost too much memory. */
const MAX_BYTES = 1024 * 1024;
const UID = /^[\w-]{1,64}$/;

/** Reads the copy of the resource that the operator hands to each run. The file also holds the spec's secrets. */
export async function readResourceMetadata(
  host: Host,
  runnerDir: string,
  resource: Resource,
): Promise<ResourceMetadata | undefined> {
  const variables: unknown = attempt(() =>
    host.withFile(`${runnerDir}/env/extravars`, (file) =>
      file.size > MAX_BYTES ? undefined : JSON.parse(file.read(0, file.size).toString()),
    ),
  );
  const key = `_${resource.group}_${resource.kind.toLowerCase()}`.replace(/[.-]/g, "_");
  const metadata = member(member(variables, key), "metadata");
  if (typeof metadata !== "object" || metadata === null) return undefined;
  // The operator's markUnsafe option wraps each string in an object.
  const text = (value: unknown): string | undefined => asText(member(value, "__ansible_unsafe") ?? value);
  const uid = text(member(metadata, "uid"));
  return {
    uid: uid !== undefined && UID.test(uid) ? uid : undefined,
    finalizer: Boolean(text(member(metadata, "deletionTimestamp"))),
  };
}
