import { execFileSync } from "node:child_process";
import { cpSync, realpathSync, symlinkSync } from "node:fs";
import { describe } from "vitest";
import { expectLeftAlone, itOnModules as it, STACKS } from "../support/fixtures.ts";
import { PIPELINED } from "../support/keywords.ts";
import { expectCured, startAll } from "../support/modules.ts";

const [PYTHON, PREFIX] = execFileSync(
  process.env.MODULE_PYTHON ?? "python3",
  ["-c", "import sys; print(sys.executable, sys.base_prefix)"],
  {
    encoding: "utf8",
  },
)
  .trim()
  .split(" ");

const using = (interpreter, { vars, ...keywords } = {}) => ({
  ...keywords,
  vars: { ...vars, ansible_python_interpreter: interpreter },
});
const shim = (box, name, script) => box.write(`bin/${name}`, `#!/bin/sh\n${script}\n`, 0o755);

describe.concurrent.for(STACKS)("with stacks %s, a module that hangs at exit", (stacks) => {
  it("is cured whatever its interpreter is called, and behind shims [versions]", async ({ box, watchWith }) => {
    const watchdog = await watchWith(stacks);
    const link = `${box.mkdir("bin")}/automation`;
    symlinkSync(PYTHON, link);
    const inner = shim(box, "with-proxy", `${PYTHON} "$@"\nexit $?`);
    const outer = shim(box, "python3", `${inner} "$@"\nexit $?`);
    const launches = { plain: {}, pipelined: PIPELINED, async: { async: 120, poll: 1 } };
    const table = Object.entries({ "a link": link, "a shim": inner, "two shims": outer }).flatMap(
      ([name, interpreter]) =>
        Object.entries(launches).map(([launch, keywords]) => [
          `${name}, ${launch}`,
          "hang_after_work",
          { record: { launch } },
          { ...using(interpreter, keywords), seconds: 1 },
        ]),
    );
    const { run, cases } = await startAll(box, table);
    await expectCured(watchdog, run, cases);
  });

  it("is cured if its interpreter is a copy of Python under another name", async ({ box, watchWith }) => {
    const watchdog = await watchWith(stacks);
    const copy = `${box.mkdir("bin")}/runtime`;
    cpSync(realpathSync(PYTHON), copy);
    const environment = { PYTHONHOME: PREFIX, LD_LIBRARY_PATH: `${PREFIX}/lib` };
    const { run, cases } = await startAll(box, [
      ["a copy", "hang_after_work", {}, using(copy, { environment, seconds: 1 })],
    ]);
    await expectCured(watchdog, run, cases);
  });

  it("is spared behind a shim that holds its output back, and would drop it after a kill", async ({
    box,
    watchWith,
  }) => {
    const watchdog = await watchWith(stacks);
    const collector = shim(box, "collector", `output=$(${PYTHON} "$@") && echo "$output"`);
    const { cases } = await startAll(box, [
      ["collected", "hang_del", { reason: /not started directly/ }, using(collector)],
    ]);
    await expectLeftAlone(watchdog, cases);
  });
});
