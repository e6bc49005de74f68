import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { readFileSync, renameSync, symlinkSync } from "node:fs";
import { createServer } from "node:https";
import { networkInterfaces } from "node:os";
import { text } from "node:stream/consumers";
import { describe, expect } from "vitest";
import { linuxHost } from "../../src/linux/node/host.ts";
import { ACCOUNT_DIR } from "../../src/linux/service-account.ts";
import { createKubeEventsSink } from "../../src/report/kubernetes/sink.ts";
import { it as base } from "../support/fixtures.ts";
import { until } from "../support/wait.ts";

const OURS = "IP:127.0.0.1,IP:::1";
const hasIpv6 = Object.values(networkInterfaces()).some((list) => list.some(({ address }) => address === "::1"));

function makeCertificate(box, name, addresses) {
  const [key, cert] = [box.path(`${name}.key`), box.path(`${name}.crt`)];
  const request = `req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 1 -subj /CN=${name}`;
  const args = [...request.split(" "), "-addext", `subjectAltName=${addresses}`, "-keyout", key, "-out", cert];
  try {
    execFileSync("openssl", args, { stdio: "pipe" });
  } catch (error) {
    throw new Error(`cannot run openssl; install the package of that name. ${error.message}`);
  }
  return { key: readFileSync(key), cert: readFileSync(cert) };
}

/** `connect` starts a TLS server on loopback, and a sink on the real host whose account is in the sandbox. */
const it = base.extend({
  connect: async ({ box }, use) => {
    const servers = [];
    await use(async ({ address = "127.0.0.1", certified = OURS, timeoutMs } = {}) => {
      const kube = { requests: [], emitted: [], answer: (response) => response.writeHead(201).end("{}") };
      const certificate = makeCertificate(box, "server", certified);
      const server = createServer(certificate, async (request, response) => {
        kube.requests.push({ url: request.url, ...request.headers, body: JSON.parse(await text(request)) });
        kube.answer(response);
      });
      servers.push(server);
      await once(server.listen(0, address), "listening");
      let version = 0;
      // As the kubelet does it: a link that is replaced.
      kube.mount = (name, content) => {
        symlinkSync(box.write(`account/${++version}`, content), box.path("account/new"));
        renameSync(box.path("account/new"), box.path(`account/${name}`));
      };
      kube.mount("token", "token-1");
      kube.mount("ca.crt", certificate.cert);
      const host = {
        ...linuxHost,
        withFile: (path, ...rest) => linuxHost.withFile(path.replace(ACCOUNT_DIR, box.path("account")), ...rest),
        request: ({ limits, ...request }) =>
          linuxHost.request({ ...request, limits: { ...limits, timeoutMs: timeoutMs ?? limits.timeoutMs } }),
      };
      const env = { KUBERNETES_SERVICE_HOST: address, KUBERNETES_SERVICE_PORT: String(server.address().port) };
      const sink = createKubeEventsSink(host, env, (event) => kube.emitted.push(event));
      /** Resolves with what the sink says of one more Event. */
      kube.post = async () => {
        const resource = { group: "", version: "v1", kind: "Secret", namespace: "prod", name: `r${++version}` };
        sink({ event: "stall_over", resource });
        await until("an outcome", () => kube.emitted.some(({ outcome }) => outcome));
        return kube.emitted.splice(0);
      };
      return Object.assign(kube, { server });
    });
    for (const server of servers) server.close().closeAllConnections();
  },
});

const SENT = [{ event: "kube_event", outcome: "sent" }];
const failedWith = (error, fix) => [{ error, fix: expect.stringMatching(fix) }, { outcome: "failed" }];

describe("Kubernetes Events over real TLS", () => {
  it("arrive with the token and the authority of the moment", async ({ box, connect }) => {
    const kube = await connect();
    expect(await kube.post()).toEqual(SENT);
    const next = makeCertificate(box, "next", OURS);
    kube.server.setSecureContext(next);
    kube.mount("ca.crt", next.cert);
    kube.mount("token", "token-2\n");
    expect(await kube.post()).toEqual(SENT);
    expect(kube.requests).toMatchObject([
      { url: "/api/v1/namespaces/prod/events", authorization: "Bearer token-1", body: { kind: "Event" } },
      { authorization: "Bearer token-2" },
    ]);
  });

  // Without IPv6 on loopback, the mapped address still takes an IPv6 host through the request and the certificate.
  it("arrive at an IPv6 service host", async ({ connect }) => {
    const address = hasIpv6 ? "::1" : "::ffff:127.0.0.1";
    const kube = await connect({ address, certified: `IP:${address}` });
    expect(await kube.post()).toEqual(SENT);
    expect(kube.requests[0].host).toBe(`[${address}]:${kube.server.address().port}`);
  });

  it("give no token to a server of another authority", async ({ box, connect }) => {
    const kube = await connect();
    kube.mount("ca.crt", makeCertificate(box, "other", OURS).cert);
    expect(await kube.post()).toMatchObject(failedWith("DEPTH_ZERO_SELF_SIGNED_CERT", /ca\.crt/));
    expect(kube.requests).toEqual([]);
  });

  it("give no token to a server that is certified for another address", async ({ connect }) => {
    const kube = await connect({ certified: "DNS:example.com" });
    expect(await kube.post()).toMatchObject(failedWith("ERR_TLS_CERT_ALTNAME_INVALID", /ca\.crt/));
    expect(kube.requests).toEqual([]);
  });

  it("follow no redirect", async ({ connect }) => {
    const kube = await connect();
    kube.answer = (response) => response.writeHead(307, { location: "/elsewhere" }).end();
    expect(await kube.post()).toMatchObject(failedWith("HTTP 307", /refused/));
    expect(kube.requests).toHaveLength(1);
  });

  it.for([
    ["never answers", () => {}],
    ["never ends its answer", (response) => response.writeHead(201).write("{")],
  ])("give up on a server that %s, and close the connection", async ([, answer], { connect }) => {
    const kube = await connect({ timeoutMs: 1000 });
    kube.answer = answer;
    expect(await kube.post()).toMatchObject(failedWith("ETIMEDOUT", /API server is up/));
    await until(
      "no connection",
      () => new Promise((resolve) => kube.server.getConnections((_, n) => resolve(n === 0))),
    );
  });
});
