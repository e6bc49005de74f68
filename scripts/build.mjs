// Bundles the command into dist/cli.js, with the licences of the packages inside it.
// The bundle needs none of them installed. They are dependencies so that npm audit and npm sbom see them.
import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { build } from "esbuild";

/** Parts of fastify for schemas and for fake requests. No route has a schema, and V8 keeps all source in memory. */
const UNUSED = /^(@fastify\/(ajv|fast-json-stringify)-compiler|light-my-request)$/;
/** prom-client loads this for exemplars, which are off. "npm sbom --omit=dev" would miss it, as Vitest names it too. */
const EMPTY = /^@opentelemetry\/api$/;
/** Built-ins that the libraries load for features we do not use. Each costs memory, so they load on first use. */
const LAZY = /^(node:)?(https|http2|crypto|v8)$/;

const slim = {
  name: "slim",
  setup(bundler) {
    bundler.onResolve({ filter: UNUSED }, ({ path }) => ({ path, namespace: "unused" }));
    bundler.onLoad({ filter: /./, namespace: "unused" }, ({ path }) => ({
      contents: `throw new Error("${path} is left out of the bundle")`,
    }));
    bundler.onResolve({ filter: EMPTY }, ({ path }) => ({ path, namespace: "empty" }));
    bundler.onLoad({ filter: /./, namespace: "empty" }, () => ({ contents: "module.exports = {}" }));
    // Only require() can be put off: an import would copy the proxy's properties, and it has none.
    bundler.onResolve({ filter: LAZY }, ({ path, namespace, kind }) =>
      namespace !== "lazy" && kind === "require-call" ? { path, namespace: "lazy" } : { path, external: true },
    );
    bundler.onLoad({ filter: /./, namespace: "lazy" }, ({ path }) => ({
      contents: `module.exports = new Proxy({}, { get: (_, name) => require("${path}")[name] })`,
    }));
  },
};

const { metafile } = await build({
  entryPoints: ["src/cli/main.ts"],
  outfile: "dist/cli.js",
  bundle: true,
  platform: "node",
  format: "esm",
  target: "node20.19",
  // V8 keeps the source in memory. Names stay, for readable stack traces.
  minifyWhitespace: true,
  minifySyntax: true,
  legalComments: "none",
  metafile: true,
  plugins: [slim],
  // The CommonJS packages in the bundle need require() for Node's own modules.
  banner: {
    js: 'import{createRequire as __require_from}from"node:module";const require=__require_from(import.meta.url);',
  },
});

const packages = new Set(
  Object.keys(metafile.inputs).flatMap((input) => input.match(/^.*node_modules\/(@[^/]+\/)?[^/]+/)?.[0] ?? []),
);
/** For a package that names its licence and its author, but holds no text. */
function standardText({ name, license, author }) {
  if (license !== "MIT" || !author) throw new Error(`${name} holds no licence text, and none is known for ${license}`);
  // Any MIT licence will do for the terms, which follow its copyright line.
  const mit = readFileSync("node_modules/esbuild/LICENSE.md", "utf8");
  return `Copyright (c) ${author.name ?? author}\n\n${/Permission is hereby granted[\s\S]*/.exec(mit)[0]}`;
}

const notices = [...packages].sort().map((dir) => {
  const manifest = JSON.parse(readFileSync(`${dir}/package.json`, "utf8"));
  const file = readdirSync(dir).find((entry) => /^licen[sc]e/i.test(entry));
  const text = file ? readFileSync(`${dir}/${file}`, "utf8") : standardText(manifest);
  return `${manifest.name} ${manifest.version} (${manifest.license})\n\n${text}`;
});
writeFileSync("dist/THIRD-PARTY-LICENSES.txt", notices.join(`\n${"-".repeat(80)}\n`));
