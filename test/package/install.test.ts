import { execFileSync, spawnSync } from "node:child_process";
import { cpSync, existsSync, mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { afterAll, beforeAll, describe, expect, it } from "vitest";

const { version } = JSON.parse(readFileSync("package.json", "utf8"));
const work = mkdtempSync(join(tmpdir(), "watchdog-package-"));
const source = join(work, "source");

// npm tells its scripts where this checkout is. A user's shell knows nothing of it.
const env = Object.fromEntries(
  Object.entries(process.env).filter(([name]) => !/^npm_(package|config_local)|^INIT_CWD$/.test(name)),
);
env.PATH = env.PATH.split(":")
  .filter((path) => !path.includes("node_modules"))
  .join(":");

const run = (cwd, program, ...args) => execFileSync(program, args, { cwd, env, encoding: "utf8", stdio: "pipe" });

function install(name, spec) {
  const project = join(work, name);
  mkdirSync(project);
  writeFileSync(join(project, "package.json"), "{}");
  run(project, "npm", "install", "--prefer-offline", "--no-audit", spec);
  return join(project, "node_modules/.bin/ansible-watchdog");
}

function expectToWork(command) {
  expect(run(work, command, "--version")).toContain(version);
  // Its own pid as the root: there is nothing under it to look at.
  const status = JSON.parse(run(work, "sh", "-c", 'exec "$0" ps --json --root-pid $$', command));
  expect(status.runs).toEqual([]);
  const refused = spawnSync(command, ["ps", "--interval", "soon"], { cwd: work, env, encoding: "utf8" });
  expect(refused).toMatchObject({ status: 2, stderr: expect.stringContaining("--interval") });
}

// A repository of the files as they are now, committed or not, with nothing built or installed.
beforeAll(() => {
  const files = run(".", "git", "ls-files", "-z", "--cached", "--others", "--exclude-standard").split("\0");
  for (const file of files.filter(existsSync)) cpSync(file, join(source, file));
  run(source, "git", "init");
  run(source, "git", "add", ".");
  const config = ["user.name=test", "user.email=test@example.com", "commit.gpgsign=false"].flatMap((one) => [
    "-c",
    one,
  ]);
  run(source, "git", ...config, "commit", "-m", "Snapshot");
});

afterAll(() => rmSync(work, { recursive: true }));

describe("the packed package", () => {
  const tarball = join(work, `ansible-watchdog-${version}.tgz`);

  beforeAll(() => {
    run(source, "npm", "ci", "--ignore-scripts", "--prefer-offline", "--no-audit");
    run(source, "npm", "pack", "--pack-destination", work);
  });

  it("holds the command, its licences and the README, and nothing else", () => {
    expect(run(work, "tar", "-tf", tarball).trim().split("\n").sort()).toEqual(
      ["LICENSE", "README.md", "dist/THIRD-PARTY-LICENSES.txt", "dist/cli.js", "package.json"].map(
        (file) => `package/${file}`,
      ),
    );
  });

  describe("names each bundled library", () => {
    const notices = () =>
      readFileSync(join(source, "dist/THIRD-PARTY-LICENSES.txt"), "utf8")
        .split(/^-{80}\n/m)
        .map((text) => ({ library: text.split(" ", 2).join("@"), text }));

    it("with the text of its licence", () => {
      for (const { library, text } of notices()) expect(text, library).toMatch(/permission|licensed under/i);
    });

    it("to npm sbom --omit=dev", () => {
      const { components } = JSON.parse(run(source, "npm", "sbom", "--omit=dev", "--sbom-format=cyclonedx"));
      const listed = components.map((component) => component["bom-ref"]);
      for (const { library } of notices()) expect(listed).toContain(library);
    });
  });

  it("installs and runs outside the checkout", () => {
    expectToWork(install("from-tarball", tarball));
  });
});

describe("a git URL", () => {
  it("builds, installs and runs outside the checkout", () => {
    expectToWork(install("from-git", `git+file://${source}`));
  });

  it("installs globally by way of npm pack", () => {
    const prefix = join(work, "global");
    mkdirSync(prefix);
    const tarball = run(prefix, "npm", "pack", "--silent", "--prefer-offline", `git+file://${source}`).trim();
    run(prefix, "npm", "install", "--global", "--prefix", prefix, "--prefer-offline", "--no-audit", tarball);
    expectToWork(join(prefix, "bin/ansible-watchdog"));
  });
});
