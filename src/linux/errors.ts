/** The errno name of a failed call. An error's message is never shown, as it can quote a path that holds a secret. */
export function errorCode(error: unknown): string {
  const code = (error as NodeJS.ErrnoException | undefined)?.code;
  return typeof code === "string" ? code : error instanceof Error ? error.name : "unknown error";
}

/** An error with an errno `code`, like that of a failed system call. */
export function errnoError(code: string, message: string): Error {
  return Object.assign(new Error(message), { code });
}

/** Whether a process or file has vanished, which is normal. Any other failure leaves its state unknown. */
export function isGone(error: unknown): boolean {
  return ["ENOENT", "ESRCH"].includes(errorCode(error));
}

export function isDenied(error: unknown): boolean {
  return ["EACCES", "EPERM"].includes(errorCode(error));
}

/** Returns undefined if the process or file has vanished, and throws any other error. */
export function unlessGone<T>(read: () => T): T | undefined {
  try {
    return read();
  } catch (error) {
    if (isGone(error)) return undefined;
    throw error;
  }
}

/** Like `unlessGone`, and also undefined for a process that the watchdog may not read, such as another user's. */
export function unlessGoneOrDenied<T>(read: () => T): T | undefined {
  try {
    return read();
  } catch (error) {
    if (isGone(error) || isDenied(error)) return undefined;
    throw error;
  }
}

/** Returns undefined on any error, for facts that the caller can do without. */
export function attempt<T>(read: () => T): T | undefined {
  try {
    return read();
  } catch {
    return undefined;
  }
}
