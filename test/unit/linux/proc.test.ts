import { mkdirSync, mkdtempSync, readdirSync, readlinkSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import fc from "fast-check";
import { afterAll, describe, expect, it } from "vitest";
import { attempt } from "../../../src/linux/host.ts";
import { linuxHost } from "../../../src/linux/node/host.ts";
import { printable } from "../../../src/linux/printable.ts";
import {
  isZombie,
  parseIo,
  parseStat,
  parseThreadStatus,
  pickVariables,
  readStat,
  resolveInRoot,
} from "../../../src/linux/proc.ts";
import { parseEndpoint } from "../../../src/linux/sockets.ts";
import { bytes, holds } from "../../support/property.ts";

function statLine(comm, values) {
  const fields = Array.from({ length: 50 }, (_, index) => values[index + 3] ?? 0);
  return `42 (${comm}) ${fields.join(" ")}\n`;
}

describe("stat", () => {
  it("reads the same fields whatever comm holds", () => {
    holds(bytes, fc.nat(), fc.nat(), fc.nat(), fc.boolean(), (comm, ppid, start, ticks, sigint) => {
      const line = statLine(comm, {
        3: "S",
        4: ppid,
        9: 0x40,
        14: ticks,
        15: 1,
        22: start,
        34: sigint ? 0x4002 : 0x4001,
      });
      expect(parseStat(line)).toMatchObject({
        comm,
        state: "S",
        ppid,
        startMs: start * 10,
        cpuMs: (ticks + 1) * 10,
        forked: true,
        handlesSigint: sigint,
      });
    });
  });

  it("refuses a line that ends before the start time", () => {
    const line = statLine("python3", { 3: "S", 22: 7 });
    holds(fc.nat(line.indexOf(" 7 ")), (length) => {
      expect(() => parseStat(line.slice(0, length))).toThrow();
    });
  });

  it("agrees with the kernel about this process", () => {
    expect(readStat(linuxHost, process.pid)).toMatchObject({
      ppid: process.ppid,
      isThread: false,
      forked: false,
      exiting: false,
    });
  });

  it("takes a process whose main thread alone has ended as alive", () => {
    expect([1, 2].map((threads) => isZombie(parseStat(statLine("x", { 3: "Z", 20: threads }))))).toEqual([true, false]);
  });
});

describe("io and status", () => {
  const io = ([rchar, wchar, syscr, syscw]) =>
    parseIo(`rchar: ${rchar}\nwchar: ${wchar}\nsyscr: ${syscr}\nsyscw: ${syscw}\n`);

  it("shows a step of any counter", () => {
    holds(fc.tuple(fc.nat(), fc.nat(), fc.nat(), fc.nat()), fc.nat(3), (counters, which) => {
      expect(io(counters).writtenBytes).toBe(counters[1]);
      expect(io(counters.with(which, counters[which] + 1)).total).toBeGreaterThan(io(counters).total);
    });
  });

  it("does not take involuntary switches, or a thread's name, for sleeps", () => {
    const text =
      "Name:\tState:\tR\nState:\tS (sleeping)\nThreads:\t2\nnonvoluntary_ctxt_switches:\t9\nvoluntary_ctxt_switches:\t4\n";
    expect(parseThreadStatus(text)).toEqual({ state: "S", sleeps: 4, preemptions: 9 });
  });

  it("throws on anything else, so that it is never taken for stillness", () => {
    holds(bytes, (text) => {
      expect(() => parseIo(text)).toThrow();
      expect(() => parseThreadStatus(text)).toThrow();
    });
  });
});

it("picks only the named variables out of an environment", () => {
  holds(bytes, bytes, (value, secret) => {
    const environ = [`XTMPDIR=${secret}`, `TMPDIR=${value}`, `NOTE=TMPDIR=${secret}`, `TMPDIRS=${secret}`].join("\0");
    expect(pickVariables(environ, ["TMPDIR", "TEMP"])).toEqual(value ? [value] : []);
  });
});

it.each([
  ["0100007F:1F90", "127.0.0.1:8080"],
  ["0000000000000000FFFF00000100600A:01BB", "10.96.0.1:443"],
  ["B80D0120000000000000000001000000:1538", "[2001:db8::1]:5432"],
  ["00000000:0000", undefined],
  ["rem_address", undefined],
])("reads the endpoint %s as %s", (text, expected) => {
  expect(parseEndpoint(text)).toBe(expected);
});

it("makes any text printable and short, and leaves ordinary text as it is", () => {
  holds(fc.string({ unit: "binary", maxLength: 300, size: "max" }), (text) => {
    expect(printable(text, 50)).toMatch(/^[^\p{Cc}\p{Cf}\p{Cs}\u2028\u2029]{0,400}$/u);
  });
  expect(printable('Déployer "café" 日本')).toBe('Déployer "café" 日本');
});

it("closes what measuring a process's usage opened", async () => {
  const path = `/proc/${process.pid}/stat`;
  const descriptors = () =>
    readdirSync("/proc/self/fd").filter((fd) => attempt(() => readlinkSync(`/proc/self/fd/${fd}`)) === path);
  expect((await linuxHost.usage(process.pid)).memoryBytes).toBeGreaterThan(0);
  expect(descriptors()).toEqual([]);
});

describe("a path in another root", () => {
  const root = mkdtempSync(`${tmpdir()}/root-`);
  afterAll(() => rmSync(root, { recursive: true }));
  mkdirSync(`${root}/data/tmp`, { recursive: true });
  writeFileSync(`${root}/file`, "");
  const links = {
    absolute: "/data/tmp",
    "data/up": "../../../absolute",
    ours: "/etc",
    loop: "loop",
    self: "/proc/self",
  };
  for (const [name, target] of Object.entries(links)) symlinkSync(target, `${root}/${name}`);

  it.each([
    ["/absolute", "/data/tmp"],
    ["/data/up/.", "/data/tmp"],
    ["/absolute/..", "/data"],
    ["/ours", undefined],
    ["/loop", undefined],
    ["/file/tmp", undefined],
  ])("%s is %s", (path, expected) => {
    expect(resolveInRoot(linuxHost, root, path)).toBe(expected && root + expected);
  });

  it("is unknown if it leads through /proc", () => {
    expect(() => resolveInRoot(linuxHost, root, "/self/cwd")).toThrow();
  });
});
