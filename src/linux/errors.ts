/** The errno name of a failed call. Its message is never shown: it can quote a path that holds a secret. */
export function errorCode(error: unknown): string {
  const code = (error as NodeJS.ErrnoException | undefined)?.code;
  return typeof code === "string" ? code : error instanceof Error ? error.name : "unknown error";
}

/** An error that reads like one of the kernel's. */
export function failure(code: string, message: string): Error {
  return Object.assign(new Error(message), { code });
}

/** A process or file that vanishes is normal; any other failure leaves us not knowing. */
export function isGone(error: unknown): boolean {
  const code = errorCode(error);
  return code === "ENOENT" || code === "ESRCH";
}

export function isDenied(error: unknown): boolean {
  const code = errorCode(error);
  return code === "EACCES" || code === "EPERM";
}

/** For facts that only describe: a failed read leaves them out. */
export function attempt<T>(read: () => T): T | undefined {
  try {
    return read();
  } catch {
    return undefined;
  }
}
