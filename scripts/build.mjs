// Bundles the command into dist/cli.js, with the licences of the packages inside it.
// That is why the libraries are devDependencies: an installed package needs none of them.
import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { build } from "esbuild";

/** Parts of fastify for schemas and for fake requests. No route has a schema, and V8 keeps all source in memory. */
const UNUSED = /^(@fastify\/(ajv|fast-json-stringify)-compiler|light-my-request)$/;
/** Built-ins that the libraries load for features we do not use. Each costs memory, so they load on first use. */
const LAZY = /^(node:)?(https|http2|crypto|v8)$/;

const slim = {
  name: "slim",
  setup(bundler) {
    bundler.onResolve({ filter: UNUSED }, ({ path }) => ({ path, namespace: "unused" }));
    bundler.onLoad({ filter: /./, namespace: "unused" }, ({ path }) => ({
      contents: `throw new Error("${path} is left out of the bundle")`,
    }));
    bundler.onResolve({ filter: LAZY }, ({ path, namespace }) =>
      namespace === "lazy" ? { path, external: true } : { path, namespace: "lazy" },
    );
    bundler.onLoad({ filter: /./, namespace: "lazy" }, ({ path }) => ({
      contents: `module.exports = new Proxy({}, { get: (_, name) => require("${path}")[name] })`,
    }));
  },
};

const { metafile } = await build({
  entryPoints: ["src/cli.ts"],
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
const notices = [...packages].sort().map((dir) => {
  const { name, version, license } = JSON.parse(readFileSync(`${dir}/package.json`, "utf8"));
  const file = readdirSync(dir).find((entry) => /^licen[sc]e/i.test(entry));
  return `${name} ${version} (${license})\n\n${file ? readFileSync(`${dir}/${file}`, "utf8") : ""}`;
});
writeFileSync("dist/THIRD-PARTY-LICENSES.txt", notices.join(`\n${"-".repeat(80)}\n`));
