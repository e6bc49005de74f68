import { readFileSync } from "node:fs";
import { describe, expect } from "vitest";
import { parse } from "yaml";
import { it } from "../support/fixtures.ts";
import { REPO } from "../support/sandbox.ts";
import { CLI, cli } from "../support/watchdog.ts";
import { observeInterface } from "./interface/observe.ts";

const { commands, settings, names } = parse(readFileSync(`${REPO}test/slow/interface/released.yaml`, "utf8"));

function flatten(node) {
  if (typeof node === "string") return node.split(" ");
  return Object.entries(node).flatMap(([key, child]) =>
    flatten(child).map((name) => (key === "." ? name : `${key}.${name}`)),
  );
}

describe.concurrent("the released interface", () => {
  it("keeps every name", async ({ box, watch }) => {
    const shown = await observeInterface(box, watch);
    const missing = Object.entries(names).flatMap(([places, group]) =>
      places.split(", ").flatMap((place) =>
        flatten(group)
          .filter((name) => !shown[place]?.has(name))
          .map((name) => `${place}: ${name}`),
      ),
    );
    expect(missing).toEqual([]);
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
