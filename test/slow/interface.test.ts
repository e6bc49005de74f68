import { readdirSync, readFileSync } from "node:fs";
import { beforeAll, describe, expect } from "vitest";
import { parse } from "yaml";
import { it } from "../support/fixtures.ts";
import { REPO } from "../support/sandbox.ts";
import { CLI, cli } from "../support/watchdog.ts";
import { observeInterface } from "./interface/observe.ts";

const releases = readdirSync(`${REPO}test/slow/interface`)
  .filter((file) => file.endsWith(".yaml"))
  .map((file) => [file.replace(".yaml", ""), parse(readFileSync(`${REPO}test/slow/interface/${file}`, "utf8"))]);

function flatten(node) {
  if (typeof node === "string") return node.split(" ");
  return Object.entries(node).flatMap(([key, child]) =>
    flatten(child).map((name) => (key === "." ? name : `${key}.${name}`)),
  );
}

let shown = {};
beforeAll(async () => {
  shown = await observeInterface();
});

describe.each(releases)("the interface of %s", (_, { commands, settings, names }) => {
  it.each(Object.keys(names))("keeps every name of: %s", (group) => {
    expect(flatten(names[group]).filter((name) => !shown[group]?.includes(name))).toEqual([]);
  });

  it.for(Object.entries(commands))("keeps the command %s", async ([command, status], { box, watch }) => {
    if (command === "run") {
      const watchdog = await watch([], { command: [process.execPath, CLI, "run"] });
      expect(await watchdog.get("/healthz")).toBe("ok");
      expect(await watchdog.stop("SIGTERM")).toBe(status);
    } else {
      const result = await cli([...command.split(" "), "--root-pid", String(box.operator.pid)]);
      expect(result).toMatchObject({ status, [status === 0 ? "stdout" : "stderr"]: expect.stringMatching(/\S/) });
    }
  });

  it("takes every setting as a flag and as a variable", async () => {
    const flags = settings.map(([flag, , value]) => `${flag}=${value}`);
    const variables = Object.fromEntries(settings.map(([, variable, value]) => [variable, value]));
    expect(await cli(["ps", ...flags])).toMatchObject({ status: 0, stderr: "" });
    expect(await cli(["ps"], variables)).toMatchObject({ status: 0, stderr: "" });
  });

  it.each(settings.filter(([, , , wrong]) => wrong))("reads %s from %s", async (flag, variable, _, wrong) => {
    expect(await cli(["ps"], { [variable]: wrong })).toMatchObject({
      status: 2,
      stderr: expect.stringContaining(flag),
    });
  });
});
