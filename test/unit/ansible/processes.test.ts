import { execFileSync } from "node:child_process";
import fc from "fast-check";
import { describe, expect, it } from "vitest";
import { describeCommand, shellLaunches, splitWords } from "../../../src/ansible/command-line.ts";
import { parseResource } from "../../../src/ansible/resource.ts";
import { listZip } from "../../../src/hangs/payload.ts";
import { bytes, holds } from "../../support/property.ts";

const TMP = "/h/.ansible/tmp/ansible-tmp-1700000000.5-77-123";
const DIR = "/tmp/ansible-operator/runner/g.io/v1/Kind/ns/run";
/** Python's shlex.quote. */
const quote = (text) => (/^[\w@%+=:,./-]+$/.test(text) ? text : `'${text.replaceAll("'", `'"'"'`)}'`);

describe("a command line", () => {
  it.each([
    [
      `/usr/libexec/platform-python ${TMP}/AnsiballZ_k8s.py`,
      { kind: "module_file", name: "k8s", script: `${TMP}/AnsiballZ_k8s.py` },
    ],
    [`python3.12 -uI -X utf8 -Wignore ${TMP}/AnsiballZ_k8s.py`, { kind: "module_file", name: "k8s" }],
    [`python3 ${TMP}/AnsiballZ_old.py ${TMP}/args`, { kind: "module_file", script: undefined }],
    [`${TMP}/AnsiballZ_binary ${TMP}/args`, { kind: "module_file", script: undefined }],
    ["python3.14t -u", { kind: "bare_python" }],
    [`python3 ${TMP}/async_wrapper.py j1 30 ${TMP}/AnsiballZ_k8s.py _`, { kind: "async_wrapper", workerPid: 77 }],
    ["python3 -s /usr/bin/ansible-playbook site.yml", { kind: "playbook" }],
    ["python3 -m ansible playbook site.yml", { kind: "playbook" }],
    [`python3 /bin/ansible-runner run ${DIR} --role run -i 12`, { kind: "runner", directory: DIR, ident: "12" }],
    [`python3 /bin/ansible-runner -vv --role run -i 12 run ${DIR}`, { kind: "runner", directory: DIR, ident: "12" }],
    [`python3 /bin/ansible-runner run -p x.yml ${DIR} --ident=12`, { kind: "runner", directory: DIR, ident: "12" }],
    ["python3 /c/cloud/common/plugins/module_utils/turbo/server.py --fork", { kind: "helper" }],
  ])("%s is recognised", (line, expected) => {
    expect(describeCommand(line.split(" "))).toMatchObject(expected);
  });

  it.each([
    "python3 -",
    "python3 -c pass",
    "python3 -m pip",
    `cat ${TMP}/AnsiballZ_k8s.py`,
    "vi ansible-playbook",
    "ansible-operator version",
    "",
  ])("%j is not recognised as Ansible, the operator or the watchdog", (line) =>
    expect(describeCommand(line.split(" "))).toBeUndefined(),
  );

  it("leaves no argument behind but the named ones", () => {
    const starts = [
      ["python3", "/bin/ansible-playbook"],
      ["python3", "/bin/ansible-runner", "run", DIR],
      ["sh", "-c"],
      [],
    ];
    holds(fc.constantFrom(...starts), fc.array(bytes), (start, rest) => {
      const kept = describeCommand([...start, ...rest.map((arg) => `SECRET${arg}`)]);
      expect(JSON.stringify(kept ?? null)).not.toContain("SECRET");
    });
  });
});

describe("a shell's script", () => {
  it("is split back into the words that were quoted", () => {
    holds(fc.array(bytes), (words) => {
      expect(splitWords(words.map(quote).join(" "))).toEqual(words);
    });
  });

  it("starts a pipelined module whatever the task's environment holds", () => {
    holds(bytes, (value) => {
      const inner = `A=${quote(value)} /usr/bin/env python3 -u && sleep 0`;
      expect([shellLaunches(inner), shellLaunches(`/bin/sh -c ${quote(inner)}`)]).toEqual(["module_on_stdin", "shell"]);
    });
  });

  it.each(["python3 <x && sleep 0", "x | python3 && sleep 0", "x; python3 && sleep 0", "python3 x && sleep 0"])(
    "%s starts no module",
    (script) => expect(shellLaunches(script)).toBe("other"),
  );
});

describe("a runner's directory", () => {
  it("gives back the resource, in all four shapes", () => {
    const name = fc.stringMatching(/^[a-z][a-z0-9.-]{0,20}$/);
    const optional = fc.oneof(fc.constant(""), name);
    const kind = fc.stringMatching(/^[A-Z]\w{0,20}$/);
    holds(fc.record({ group: optional, version: name, kind, namespace: optional, name }), (resource) => {
      const parts = ["group", "version", "kind", "namespace", "name"].map((key) => resource[key]).filter(Boolean);
      expect(parseResource(`/tmp/ansible-operator/runner/${parts.join("/")}`)).toEqual({ ...resource });
    });
  });

  it.each([
    "v1/kind/name",
    "Kind/name",
    "v1/Kind",
    "a/b/v1/Kind/name",
    "v1/Kind/a/b/c",
    "v1/Kind/a\nb",
    "../v1/Kind/x",
  ])("%j names no resource", (path) => expect(parseResource(`/tmp/ansible-operator/runner/${path}`)).toBeUndefined());
});

describe("a zip", () => {
  const names = ["ansible/__init__.py", "ansible/modules/k8s.py", "sitecustomize.py"];
  const script =
    "import io, sys, zipfile\nb = io.BytesIO()\nwith zipfile.ZipFile(b, 'w') as z:\n  for n in sys.argv[1:]: z.writestr(n, n)\nsys.stdout.buffer.write(b.getvalue())";
  const zip = execFileSync("python3", ["-c", script, ...names]);
  const list = (data) => listZip({ size: data.length, read: (at, length) => data.subarray(at, at + length) });

  it("lists what Python wrote", () => {
    expect(list(zip)).toEqual(names);
  });

  it("gives no partial list when it is cut short or miscounts its entries", () => {
    holds(fc.nat(zip.length - 1), (length) => {
      expect(() => list(zip.subarray(0, length))).toThrow();
    });
    const miscounted = Buffer.from(zip);
    miscounted.writeUInt16LE(names.length - 1, zip.length - 12);
    expect(() => list(miscounted)).toThrow();
  });
});
