import { describe, expect } from "vitest";
import { readTaskState } from "../../src/ansible/artifacts/task-state.ts";
import { linuxHost } from "../../src/linux/node/host.ts";
import { it } from "../support/fixtures.ts";
import { command } from "../support/stalls.ts";
import { readIfThere, until } from "../support/wait.ts";

const SECRET = "c4n4ry-s3cr3t";

describe.concurrent("advice", () => {
  it.for([
    [
      "the attempts of a spent until",
      { stat: { path: "/never" }, register: "found", until: "found.stat.exists", retries: 4, delay: 0 },
      /ran out of its 4 attempts.*\| \[the task ran out of attempts/s,
    ],
    [
      "the item that failed under no_log, and how to see its text",
      { assert: { that: "item == 'fine'" }, loop: ["fine", "fine", SECRET, "fine"], no_log: true },
      /item 3 of the task's loop failed.*hidden by no_log.*turn no_log off/s,
    ],
  ])("gives %s", async ([, task, expected], { box }) => {
    await (await box.reconcile([task])).ended();
    const { stdout } = await command(box, "history", "AWX/prod/demo", "--errors");
    expect(stdout).toMatch(expected);
    expect(stdout).not.toContain(SECRET);
  });

  it("names a job's task from its stdout, without the arguments that Ansible shows there", async ({ box }) => {
    box.writePlaybook([{ name: "Wait here", pause: { seconds: 3600, prompt: SECRET } }], {}, "job/project/job.yml");
    const transmit = `ansible-runner transmit ${box.path("job")} -i 77 -p job.yml`;
    const worker = `ansible-runner worker --private-data-dir=${box.path("runner")}`;
    const job = await box.spawn(["sh", "-c", `${transmit} | ${worker}`], { ANSIBLE_DISPLAY_ARGS_TO_STDOUT: "1" });
    const runDir = box.path("runner/artifacts/77");
    await until("the banner", () => readIfThere(`${runDir}/stdout`)?.includes(SECRET), { context: job.output });
    expect((await readTaskState(linuxHost, runDir)).task).toEqual({ name: "Wait here" });
  });

  it("prints JSON for a resource that is unknown", async ({ box }) => {
    const { status, stdout, stderr } = await command(box, "ps", "AWX/prod/unknown", "--json");
    expect([status, JSON.parse(stdout).known]).toEqual([1, []]);
    expect(stderr).toContain("no resource or run matches");
  });

  it("begins doctor with dry run, and ends it with what is off", async ({ box }) => {
    const { stdout } = await command(box, "doctor", "--dry-run", "--stacks", "off");
    expect(stdout).toMatch(/^Dry run is on.*\nWhat is off: .*reading Python stacks[^\n]*\n$/s);
  });
});
