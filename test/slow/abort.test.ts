import { rmSync } from "node:fs";
import { describe, expect } from "vitest";
import { it, pollAsByDefault, release, STACKS } from "../support/fixtures.ts";
import { PIPELINED } from "../support/keywords.ts";
import { payloadsIn, reconcile } from "../support/modules.ts";
import { named } from "../support/operator.ts";
import { lookup } from "../support/sandbox.ts";
import { startServers } from "../support/servers.ts";
import { command, expectAbortsOnly, expectStalls, stalledAs } from "../support/stalls.ts";

const abort = (box, ...args) => command(box, "abort", "AWX/prod/demo", "--force", ...args);

describe.concurrent("--abort-after", () => {
  it("leaves a healthy playbook that has no worker, since it waits for a server", async ({ box, watch }) => {
    pollAsByDefault(box);
    const port = Number(await box.peer());
    const importing =
      (...terms) =>
      (box, options) =>
        box.reconcile([{ import_tasks: `${lookup(...terms)}.yml` }], options);
    // The playbook itself renders a task's name.
    const withNoRunner = (box) =>
      box.playbook([{ command: "sleep 1" }, { name: lookup("fetch_pages", port, false), debug: {} }]);
    const watchdog = await watch(["--abort-after", "2s", "--stall-after", "1500ms"]);
    await expectStalls(box, watchdog, [
      ["it fetches pages over one connection", importing("fetch_pages", port), { detail: "playbook_network" }],
      ["it awaits a slow answer", importing("await_answer", port), { detail: "playbook_network" }],
      [
        "it makes a brief connection for each page",
        importing("fetch_pages", port, false),
        { detail: "playbook_polls" },
      ],
      ["it has no runner, and polls after its first task", withNoRunner, { detail: "playbook_polls" }],
    ]);
    await expectAbortsOnly(box, watchdog, []);
  });
});

// What an abort must leave alone, though it looks like the run's own.
describe.concurrent("an abort", () => {
  it("leaves the jump connection of an ssh master that another run shares", async ({ box, watch }) => {
    const { ports } = await startServers(box);
    const config = box.write(
      "ssh_config",
      `Host target\n ProxyJump jump\nHost *\n HostName 127.0.0.1\n Port ${ports.ssh}\n BatchMode yes\n` +
        " StrictHostKeyChecking no\n UserKnownHostsFile /dev/null\n IdentityFile none\n",
    );
    const overSsh = (stream) => ({
      raw: stream,
      delegate_to: "target",
      vars: { ansible_connection: "ssh", ansible_ssh_common_args: `-F ${config}` },
    });
    const watchdog = await watch(["--stall-after", "1s"]);
    // The server's command ends once the file exists.
    const run = await box.reconcile([overSsh(box.write("at-once", "")), { deadlock: {} }]);
    await stalledAs(watchdog, "worker_lock", () => run.exit === undefined || expect.fail(run.output()));
    const other = await box.reconcile([overSsh(box.path("later"))], named("other"));
    await stalledAs(watchdog, "worker_child", ({ job }) => job === other.job);

    expect(await abort(box)).toMatchObject({ status: 0, stdout: expect.not.stringContaining("ssh (pid") });
    box.write("later", "");
    await other.succeeds();
  });

  describe.for(STACKS)("with stacks %s", (stacks) => {
    const start = (box, ...rest) => reconcile(box, "work_lock", ...rest);

    it("removes the payload directory of a module that is alone", async ({ box }) => {
      await start(box);
      expect((await abort(box, "--stacks", stacks)).status).toBe(0);
      expect(payloadsIn(box.tmp)).toEqual([]);
    });

    it.for([
      ["a shim that does not exec", 'python3 "$@"\nexit $?'],
      ["a shim that hides it altogether", 'python3 -c "import sys; exec(sys.stdin.read())"\nexit $?'],
    ])("leaves the payload directory of another run's module, pipelined behind %s", async ([, script], { box }) => {
      await start(box);
      const [own] = payloadsIn(box.tmp);
      const vars = {
        ...PIPELINED.vars,
        ansible_python_interpreter: box.write("bin/shim", `#!/bin/sh\n${script}\n`, 0o755),
      };
      const other = await start(box, { vars }, named("other"));
      const others = payloadsIn(box.tmp).filter((name) => name !== own);
      expect((await abort(box, "--stacks", stacks)).status).toBe(0);
      expect(payloadsIn(box.tmp).filter((name) => name !== own)).toEqual(others);
      release(other.pid);
      await other.run.succeeds();
    });

    it("leaves a twin's payload directory when its own module's has gone", async ({ box }) => {
      await start(box);
      rmSync(`${box.tmp}/${payloadsIn(box.tmp)[0]}`, { recursive: true });
      await start(box, {}, named("other"));
      expect((await abort(box, "--stacks", stacks)).status).toBe(0);
      expect(payloadsIn(box.tmp)).toHaveLength(1);
    });
  });
});
