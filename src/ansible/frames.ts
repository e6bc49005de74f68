import { printable } from "../linux/printable.ts";

export interface Frame {
  function: string;
  file: string;
  line: number;
}

const STANDARD_LIBRARY = /^<frozen |\/lib(64)?\/(python|pypy)\d[\d.]*t?\/(?!(site|dist)-packages\/)/;
/** Path prefixes that are of no use to a reader. The first that matches is removed. */
const PREFIXES = [
  /^.*\/ansible_collections\//s,
  /^.*_payload\.zip\//s,
  /^.*\/(site|dist)-packages\//s,
  /^.*\/lib(64)?\/(python|pypy)\d[\d.]*t?\//s,
  /^.*\/(ansible_[^/]*_payload_[^/]*|ansible-tmp-[^/]*)\//s,
  /^.*\/(?=AnsiballZ_[^/]*$)/s,
];

export function isInPayload(frame: Frame): boolean {
  return /\/ansible_[^/]*_payload_[^/]+\//.test(frame.file);
}

export function shorten(frame: Frame): Frame {
  const prefix = PREFIXES.find((pattern) => pattern.test(frame.file));
  const file = prefix ? frame.file.replace(prefix, "") : frame.file;
  return { function: printable(frame.function, 100), file: printable(file), line: frame.line };
}

export function formatFrame(frame: Frame): string {
  return `${frame.function} (${frame.file}:${frame.line})`;
}

/** The blocking thread, and its innermost line outside the standard library. */
export function findWhere<T extends { frames: Frame[] }>(main: T, all: T[]): { thread: T; where: string | undefined } {
  const thread = findAwaited(main, all) ?? main;
  const { frames } = thread;
  const frame =
    frames.find((frame) => !isStandard(frame)) ??
    // A thread of the standard library alone is best known by the function that it was started with.
    frames.findLast((frame) => !frame.file.endsWith("/threading.py")) ??
    frames[0];
  return { thread, where: frame && formatFrame(shorten(frame)) };
}

/**
 * The thread that an exiting interpreter joins. A stack does not say which threads are daemons,
 * so a thread in the module's own code is preferred, and then a thread in a library's.
 */
function findAwaited<T extends { frames: Frame[] }>(main: T, all: T[]): T | undefined {
  const joinsPool = main.frames.some((frame) => frame.function === "_python_exit");
  const joins = joinsPool || main.frames.at(-1)?.function === "_shutdown";
  if (!joins || !main.frames.every(isStandard)) return undefined;
  const rank = ({ frames }: T): number =>
    4 * Number(joinsPool && frames.some((frame) => frame.file.endsWith("/concurrent/futures/thread.py"))) +
    2 * Number(frames.some(isInPayload)) +
    Number(!frames.every(isStandard));
  return all.filter((thread) => thread !== main && thread.frames.length > 0).sort((a, b) => rank(b) - rank(a))[0];
}

function isStandard(frame: Frame): boolean {
  return STANDARD_LIBRARY.test(frame.file);
}
