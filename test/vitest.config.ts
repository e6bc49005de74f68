import { fileURLToPath } from "node:url";
import { defineConfig } from "vitest/config";

const project = (name, options = {}) => ({
  test: { name, include: [`test/${name}/**/*.test.ts`], testTimeout: 180_000, hookTimeout: 180_000, ...options },
});

export default defineConfig({
  root: fileURLToPath(new URL("..", import.meta.url)),
  test: {
    // Real playbooks take a core each while they start.
    maxWorkers: 2,
    maxConcurrency: 3,
    projects: [
      project("unit"),
      project("integration"),
      // Apart from those, since hundreds of processes that start at once would starve them.
      project("crowd"),
      project("root"),
      project("kernel", { fileParallelism: false, isolate: false }),
      project("chart"),
      project("package", { testTimeout: 600_000, hookTimeout: 600_000 }),
      project("cluster", { testTimeout: 600_000, hookTimeout: 1_200_000, fileParallelism: false }),
    ],
  },
});
