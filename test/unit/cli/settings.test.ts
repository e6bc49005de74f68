import { readFileSync } from "node:fs";
import fc from "fast-check";
import { describe, expect, it } from "vitest";
import { parseArguments } from "../../../src/cli/arguments.ts";
import { parseAddress, parseDuration } from "../../../src/cli/setting-values.ts";
import { SETTINGS, UsageError } from "../../../src/cli/settings.ts";
import { gracePeriodsFor } from "../../../src/hangs/rule.ts";
import { linuxHost } from "../../../src/linux/node/host.ts";
import { durationFor } from "../../../src/model/policy.ts";
import { holds } from "../../support/property.ts";

const settings = (args, env = {}) => parseArguments(args, env, linuxHost).settings;

describe("a duration", () => {
  it.each([
    ["250ms", 250],
    ["1m30s", 90_000],
    ["1.5m", 90_000],
    [" 2 MIN ", 120_000],
    ["1h 5 Minutes", 3_900_000],
    ["45", 45_000],
    [".5\r\n", 500],
  ])("%j is %i ms", (text, ms) => expect(parseDuration(text)).toBe(ms));

  it.each(["", "s", "-1s", "1m30", "1,5m", "1e3", "0x10", "5 mice", "1.2.3s", "Infinity", "30s!"])(
    "%j is refused",
    (text) => expect(parseDuration(text)).toBeUndefined(),
  );

  it("is the sum of its parts", () => {
    holds(fc.nat(99), fc.nat(99), fc.nat(999), fc.constantFrom("", " "), (hours, minutes, ms, gap) => {
      expect(parseDuration([hours, "H", minutes, "m", ms, "Ms"].join(gap))).toBe(
        hours * 3_600_000 + minutes * 60_000 + ms,
      );
    });
  });
});

it.each([
  [":9742", { host: undefined, port: 9742 }],
  ["9742", { host: undefined, port: 9742 }],
  ["localhost:80", { host: "localhost", port: 80 }],
  ["[::1]:0", { host: "::1", port: 0 }],
  ["::1:80", undefined],
  ["[nope]:80", undefined],
  [":65536", undefined],
  ["http://x:80", undefined],
])("reads the address %s", (text, expected) => expect(parseAddress(text)).toEqual(expected));

describe("the settings", () => {
  it("have the documented defaults", () => {
    expect(parseArguments([], {}, linuxHost)).toMatchObject({
      command: "run",
      settings: {
        grace: { defaultMs: 30_000 },
        stacks: true,
        kubeEvents: false,
        intervalMs: 1000,
        dryRun: false,
        excludeModules: [],
        stallAfter: { defaultMs: 300_000 },
        abortAfter: { defaultMs: Number.POSITIVE_INFINITY },
        abortReasons: ["worker_lock", "no_worker"],
        listen: { host: undefined, port: 9742 },
        logLevel: "info",
      },
    });
    const page = readFileSync(new URL("../../../docs/reference/commands.md", import.meta.url), "utf8");
    for (const { flag, default: value } of Object.values(SETTINGS)) {
      expect(page.replace(/ +/g, " ")).toContain(`| \`--${flag}\` | ${value ? `\`${value}\`` : ""}`);
    }
  });

  it.each([
    [" AUTO ", "auto"],
    ["No", "off"],
    ["HTTPS://LOCALHOST:8443/\n", "https://localhost:8443/metrics"],
    ["https://[::1]:8443/metrics/", "https://[::1]:8443/metrics"],
  ])("take %j for the operator's metrics", (text, expected) => {
    expect(parseArguments([`--operator-metrics=${text}`], {}, linuxHost).settings.operatorMetrics).toBe(expected);
  });

  it.each([
    "http://127.0.0.1:8080/metrics",
    "https://10.0.0.1:8443",
    "https://127.0.0.1.example.com",
    "https://user:hunter2@127.0.0.1:8443",
    "https://127.0.0.1:8443/metrics?token=hunter2",
  ])("never send the pod's token to %s, nor repeat its secret", (url) => {
    expect(() => parseArguments([`--operator-metrics=${url}`], {}, linuxHost)).toThrow(
      /^(?!.*hunter2).*loopback https/,
    );
  });

  it("come from the flag first, then from a variable that is not empty", () => {
    const env = {
      ANSIBLE_WATCHDOG_GRACE_PERIOD: "nonsense",
      ANSIBLE_WATCHDOG_INTERVAL: "2",
      ANSIBLE_WATCHDOG_LISTEN: " ",
    };
    expect(settings(["--grace-period=5s"], env)).toMatchObject({
      grace: { defaultMs: 5000 },
      intervalMs: 2000,
      listen: { port: 9742 },
    });
  });

  it.each([
    [["--dry-run"], {}, true],
    [["--dry-run", "run"], {}, true],
    [["--dry-run", "--interval", "1"], {}, true],
    [["--dry-run", "OFF"], {}, false],
    [["--dry-run=no"], { ANSIBLE_WATCHDOG_DRY_RUN: "1" }, false],
    [[], { ANSIBLE_WATCHDOG_DRY_RUN: " On " }, true],
  ])("read dry run from %j and %j", (args, env, expected) => expect(settings(args, env).dryRun).toBe(expected));

  it("join repeated lists, and take a module's name in any of its forms", () => {
    const args = ["--exclude-module", "kubernetes.core.K8s, helm,", "--exclude-module", "AnsiballZ_uri.py"];
    expect(settings(args).excludeModules).toEqual(["k8s", "helm", "uri"]);
  });

  it.each([
    ["--grace-period", "grace"],
    ["--restless-grace-period", "restlessGrace"],
    ["--stall-after", "stallAfter"],
    ["--abort-after", "abortAfter"],
  ])("let a repeat of %s add to the earlier values, and replace those that it names", (flag, key) => {
    const args = ["1s,a=2s,b=3s", "4s", "A=5s", "c=6s"].flatMap((value) => [flag, value]);
    const names = new Map(Object.entries({ a: 5000, b: 3000, c: 6000 }));
    expect(settings(args)[key]).toEqual({ defaultMs: 4000, names });
  });

  it("join repeated abort reasons, which replace the default ones", () => {
    const { abortReasons } = settings(["--abort-reason", "prompt", "--abort-reason", "starting"]);
    expect(abortReasons).toEqual(["prompt", "starting"]);
  });

  it("give each Kind its threshold", () => {
    const { stallAfter, abortAfter } = settings([
      ...["--stall-after", "awxbackup = 2h", "--abort-after", "30m", "--abort-after", "AWXRestore=off"],
    ]);
    expect(["AWXBackup", "AWX", undefined].map((kind) => durationFor(stallAfter, kind))).toEqual([
      7_200_000, 300_000, 300_000,
    ]);
    expect(["AWX", "AWXRestore"].map((kind) => durationFor(abortAfter, kind))).toEqual([
      1_800_000,
      Number.POSITIVE_INFINITY,
    ]);
  });

  it.each([
    [[], "k8s", [30, 300]],
    [["--grace-period", "1m, kubernetes.core.K8s = 2s"], "k8s", [2, 20]],
    [["--grace-period", "5s", "--grace-period", "1m,k8s=2s"], "helm", [60, 600]],
    [["--grace-period", "k8s=2s"], "helm", [30, 300]],
    [["--grace-period", "5s", "--grace-period", "k8s=2s", "--grace-period", "7s"], "helm", [7, 70]],
    [["--grace-period", "k8s=2s", "--restless-grace-period", "1m"], "k8s", [2, 60]],
    [["--restless-grace-period", "k8s=1m"], "helm", [30, 300]],
    [["--grace-period", "30s,k8s=10m", "--restless-grace-period", "1m"], "k8s", [600, 600]],
    [["--grace-period", "30s,k8s=10m", "--restless-grace-period", "1m"], undefined, [600, 600]],
    [["--restless-grace-period", "OFF"], "k8s", [30, Number.POSITIVE_INFINITY]],
    [["--grace-period", "k8s=2s,uri=1m"], undefined, [60, 600]],
  ])("%j give the module %s its graces", (args, module, seconds) => {
    const { stillMs, restlessMs } = gracePeriodsFor(settings(args), module);
    expect([stillMs / 1000, restlessMs / 1000]).toEqual(seconds);
  });

  it.each([[["abort"]], [["ps", "--force"]], [["doctor", "AWX/prod/demo"]], [["ps", "AWX", "prod/demo"]]])(
    "refuse the command %j",
    (args) => expect(() => settings(args)).toThrow(UsageError),
  );

  it.each([
    ["--grace-period=off"],
    ["--grace-period="],
    ["--grace-period=1,5m"],
    ["--grace-period=k8s=0"],
    ["--grace-period=0"],
    ["--abort-after=0"],
    ["--interval=49ms"],
    ["--interval=61m"],
    ["--stall-after=AWX="],
    ["--stall-after=1,5m"],
    ["--abort-after=AWX=1,5h"],
    ["--exclude-module=k8s*"],
    ["--exclude-module=k8s helm"],
    ["--dry-run=maybe"],
    ["--json"],
  ])("refuse %s", (arg) => expect(() => settings([arg])).toThrow(UsageError));

  it("are either accepted, or refused in one line that names the flag", () => {
    holds(fc.constantFrom(...Object.values(SETTINGS)), fc.string({ unit: "binary" }), ({ flag }, text) => {
      try {
        settings([`--${flag}=${text}`]);
      } catch (error) {
        expect(error).toBeInstanceOf(UsageError);
        expect(error.message).toMatch(new RegExp(`^--${flag}: .* it takes .*$`));
      }
    });
  });
});

describe("a command", () => {
  it.each([
    [["--dry-run", "abort", "AWX/prod/demo"]],
    [["abort", "--dry-run", "AWX/prod/demo"]],
    [["--stall-after", "1m", "--dry-run", "on", "abort", " AWX/prod/demo "]],
  ])("may stand anywhere among the flags, as in %j", (args) => {
    const expected = { command: "abort", resource: "AWX/prod/demo", settings: { dryRun: true } };
    expect(parseArguments(args, {}, linuxHost)).toMatchObject(expected);
  });

  it.each([
    ["abort --dry-run 4000000001", "4000000001", true],
    ["--dry-run cure 7e1f-ab", "7e1f-ab", true],
    ["abort --dry-run 1", "1", true],
    ["abort --dry-run 0 77", "77", false],
    ["abort 77 --dry-run 0", "77", false],
    ["abort --dry-run off --stacks 77", "77", false],
    ["ps --dry-run 77", "77", true],
    ["ps --dry-run 1", undefined, true],
  ])("keeps its job id in: %s", (line, resource, dryRun) => {
    expect(parseArguments(line.split(" "), {}, linuxHost)).toMatchObject({ resource, settings: { dryRun } });
  });

  it.each(["abort --dry-run on", "abort --stacks 1", "abort 77 --dry-run flase"])("is refused in: %s", (line) => {
    expect(() => settings(line.split(" "))).toThrow(UsageError);
  });

  it("is not mistaken for the value of a flag", () => {
    const expected = { command: "run", settings: { excludeModules: ["ps"] } };
    expect(parseArguments(["--exclude-module", "ps"], {}, linuxHost)).toMatchObject(expected);
  });
});
