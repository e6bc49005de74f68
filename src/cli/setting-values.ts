import { isIPv6 } from "node:net";
import { type DurationByName, parseBoolean } from "../model/policy.ts";
import type { Address } from "../report/http-server.ts";

// Parsers for settings as people type them. Each returns undefined for a value that it does not accept.

const UNITS: [RegExp, number][] = [
  [/^(ms|msecs?|millis|milliseconds?)$/, 1],
  [/^(s|secs?|seconds?)$/, 1000],
  [/^(m|mins?|minutes?)$/, 60_000],
  [/^(h|hrs?|hours?)$/, 3_600_000],
  [/^(d|days?)$/, 86_400_000],
];

export function parseDuration(text: string): number | undefined {
  const lower = text.trim().toLowerCase();
  const withUnit = /^(\d+\.?\d*|\.\d+)$/.test(lower) ? `${lower}s` : lower;
  const part = /(\d+(?:\.\d*)?|\.\d+)\s*([a-z]+)\s*/y;
  let totalMs = 0;
  do {
    const [, amount, unit = ""] = part.exec(withUnit) ?? [];
    const unitMs = UNITS.find(([pattern]) => pattern.test(unit))?.[1];
    if (unitMs === undefined) return undefined;
    totalMs += Number(amount) * unitMs;
  } while (part.lastIndex < withUnit.length);
  return Number.isFinite(totalMs) ? Math.round(totalMs) : undefined;
}

export function parseDurationWithin(text: string, minMs: number, maxMs = Number.MAX_SAFE_INTEGER): number | undefined {
  const ms = parseDuration(text);
  return ms !== undefined && ms >= minMs && ms <= maxMs ? ms : undefined;
}

export function parseChoice<T extends string>(text: string, choices: readonly T[]): T | undefined {
  const word = text.trim().toLowerCase().replaceAll("-", "_");
  return choices.find((choice) => choice === word);
}

export function parseList<T>(
  text: string,
  parseItem: (item: string) => T | undefined,
  earlier: T[] = [],
): T[] | undefined {
  const trimmed = text.split(/[,\n]/).map((item) => item.trim());
  const items = trimmed.filter(Boolean).map(parseItem);
  return items.every((item) => item !== undefined) ? [...earlier, ...items] : undefined;
}

interface PerNameRules {
  /** Applies when every item has a name, as in `AWXBackup=2h`. */
  defaultMs: number;
  parseName(text: string): string | undefined;
  allowsOff: boolean;
}

/** Parses `5m,AWXBackup=2h`. Two durations for one name are refused: `1,5h` may be meant as one and a half hours. */
export function parseDurationByName(
  text: string,
  { defaultMs, parseName, allowsOff }: PerNameRules,
  earlier?: DurationByName,
): DurationByName | undefined {
  if (/=\s*\d+,\d/.test(text)) return undefined;
  const entries = parseList(text, (item): [string, number] | undefined => {
    const [, given, value = ""] = /^(?:([^=\s]+)\s*=)?\s*([^=]*)$/.exec(item) ?? [];
    const name = given === undefined ? "" : parseName(given);
    const isOff = allowsOff && /^(off|never|false|no)$/i.test(value);
    const ms = isOff ? Number.POSITIVE_INFINITY : parseDurationWithin(value, 1);
    return name === undefined || ms === undefined ? undefined : [name, ms];
  });
  const names = new Map(entries);
  if (names.size !== entries?.length) return undefined;
  const forAll = names.get("") ?? earlier?.defaultMs ?? defaultMs;
  names.delete("");
  return { defaultMs: forAll, names: new Map([...(earlier?.names ?? []), ...names]) };
}

export function parseKind(text: string): string | undefined {
  return /^[a-z][a-z0-9-]*$/i.test(text) ? text.toLowerCase() : undefined;
}

/** `k8s`, `kubernetes.core.k8s` and `AnsiballZ_k8s.py` all name the module that runs as k8s. */
export function parseModuleName(text: string): string | undefined {
  return /^(?:ansiballz_)?(?:[\w-]+\.)*?([\w-]+)(?:\.py)?$/.exec(text.toLowerCase())?.[1];
}

export function parsePid(text: string): number | undefined {
  return /^\s*\d{1,7}\s*$/.test(text) && Number(text) > 0 ? Number(text) : undefined;
}

export function parseAddress(text: string): Address | undefined {
  const [, ipv6, host, port] = /^(?:(?:\[(.+)\]|([\w.-]*)):)?(\d{1,5})$/.exec(text.trim()) ?? [];
  if (port === undefined || Number(port) > 65535 || (ipv6 !== undefined && !isIPv6(ipv6))) return undefined;
  return { host: ipv6 ?? (host || undefined), port: Number(port) };
}

/** Returns `auto`, `off` or a URL. The pod's token goes to that URL, so it must be HTTPS and on loopback. */
export function parseMetricsSource(text: string): string | undefined {
  const isOn = text.trim().toLowerCase() === "auto" || parseBoolean(text);
  if (isOn !== undefined) return isOn ? "auto" : "off";
  const url = URL.canParse(text.trim()) ? new URL(text.trim()) : undefined;
  if (url?.protocol !== "https:" || url.username || url.password || url.search) return undefined;
  if (!/^(localhost|127(\.\d+){3}|\[::1\])$/.test(url.hostname)) return undefined;
  return url.origin + (url.pathname.replace(/\/+$/, "") || "/metrics");
}
