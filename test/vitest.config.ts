import { fileURLToPath } from "node:url";
import { defineConfig } from "vitest/config";

const project = (name, options = {}) => ({
  test: { name, include: [`test/${name}/**/*.test.ts`], testTimeout: 300_000, hookTimeout: 300_000, ...options },
});

const CROWD = "test/slow/crowd.test.ts";

export default defineConfig({
  root: fileURLToPath(new URL("..", import.meta.url)),
  test: {
    reporters: ["dot"],
    // Real playbooks take a core each while they start.
    maxWorkers: 2,
    projects: [
      // Loading the source once for all files halves the time. V8's optimizing compiler would take a core from the tests.
      project("unit", { isolate: false, execArgv: ["--max-opt=1", "--min-semi-space-size=64"] }),
      project("alerts"),
      // These are bound by CPU. A test that waits for its turn on a core only adds the cost of its watchdogs' scans.
      project("integration", { maxConcurrency: 2 }),
      project("slow", { exclude: [CROWD], maxConcurrency: 3 }),
      // After the others, since hundreds of processes that start at once would starve them.
      project("crowd", { include: [CROWD], sequence: { groupOrder: 1 } }),
      project("root"),
      project("kernel", { fileParallelism: false, isolate: false }),
      project("chart"),
      project("package", { testTimeout: 600_000, hookTimeout: 600_000 }),
      project("cluster", { testTimeout: 600_000, hookTimeout: 1_200_000, fileParallelism: false }),
    ],
  },
});
