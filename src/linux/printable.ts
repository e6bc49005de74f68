const MAX_LENGTH = 200;

/** Makes text from another process safe for logs, labels and terminals: control characters become escapes. */
export function printable(text: string, maxLength = MAX_LENGTH): string {
  const clipped = text.length > maxLength ? `${text.slice(0, maxLength)}…` : text;
  return copyString(
    clipped.replace(/[\p{Cc}\p{Cf}\p{Cs}\p{Zl}\p{Zp}]/gu, (character) => {
      const hex = (character.codePointAt(0) ?? 0).toString(16);
      return hex.length <= 2 ? `\\x${hex.padStart(2, "0")}` : `\\u{${hex}}`;
    }),
  );
}

/** Like `printable`, for a latin1 byte string that holds UTF-8. */
export function printableBytes(bytes: string, maxLength = MAX_LENGTH): string {
  return printable(Buffer.from(bytes, "latin1").toString("utf8"), maxLength);
}

/** Copies a substring. V8 otherwise keeps the whole text that it was cut from, secrets and all. */
export function copyString(text: string): string {
  return ` ${text}`.slice(1);
}
