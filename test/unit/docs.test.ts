import { existsSync, readdirSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { fileURLToPath } from "node:url";
import { expect, it } from "vitest";
import { LOST_WITHOUT } from "../../src/report/messages/abilities.ts";

const REPO = fileURLToPath(new URL("../..", import.meta.url));
const read = (file) => readFileSync(join(REPO, file), "utf8");
const filesIn = (dir) => readdirSync(join(REPO, dir), { recursive: true }).map((name) => join(dir, name));
const pages = [...readdirSync(REPO), ...filesIn("docs")].filter((file) => file.endsWith(".md"));

const anchorsOf = (page) =>
  [...read(page).matchAll(/^#+ (.*)/gm)].map(([, title]) =>
    title
      .toLowerCase()
      .replace(/[^\w -]/g, "")
      .replaceAll(" ", "-"),
  );

function isBroken([file, anchor]) {
  return !existsSync(join(REPO, file)) || (anchor !== undefined && !anchorsOf(file).includes(anchor));
}

it("has no broken link in the manual", () => {
  const links = pages.flatMap((page) =>
    [...read(page).matchAll(/\]\((?!https?:)([^)#]*)(?:#([^)]*))?\)/g)].map(([, path, anchor]) => [
      path ? join(dirname(page), path) : page,
      anchor,
      `in ${page}`,
    ]),
  );
  expect(links.length).toBeGreaterThan(pages.length);
  expect(links.filter(isBroken)).toEqual([]);
});

it("has every page that the code, the chart and the examples point to", () => {
  const files = ["src", "charts", "examples"]
    .flatMap(filesIn)
    .filter((file) => /\.(ts|ya?ml|txt|tpl|json)$/.test(file));
  const mentions = files.flatMap((file) =>
    [...read(file).matchAll(/\b(docs\/[\w/-]+\.md)(?:#([\w-]+))?/g)].map(([, page, anchor]) => [
      page,
      anchor,
      `in ${file}`,
    ]),
  );
  expect(mentions.length).toBeGreaterThan(10);
  expect(mentions.filter(isBroken)).toEqual([]);
});

it("says what is lost with each ability in the words of the product, in the manual and in the alerts", () => {
  const unwrapped = (file) => read(file).replaceAll("`", "").replace(/\s+/g, " ");
  for (const [gauge, lost] of Object.entries(LOST_WITHOUT))
    expect(unwrapped("docs/guides/platforms.md")).toContain(`| ${gauge} | ${lost} |`);
  expect(unwrapped("charts/ansible-watchdog/files/alerts.yaml")).toContain(LOST_WITHOUT.can_see_lock_waits);
});
