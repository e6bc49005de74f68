import { spawn } from "node:child_process";
import { once } from "node:events";
import { createServer } from "node:net";
import { describe, expect, it, onTestFinished } from "vitest";
import { linuxHost } from "../../../src/linux/node/host.ts";
import { electsLeader } from "../../../src/reconciles/operator/metrics-endpoint.ts";
import { controllerOf, parseOperatorMetrics } from "../../../src/reconciles/operator/metrics-text.ts";
import { metricsText } from "../../support/operator.ts";

describe("a reply with the operator's metrics", () => {
  it("is kept if a queue's depth is negative, and only that depth is unknown", () => {
    const metrics = parseOperatorMetrics(metricsText({ names: ["demo"], slots: 3, busy: 2, queued: -1 }));
    expect(metrics.resources.size).toBe(1);
    expect(controllerOf(metrics, "awx.ansible.com/v1beta1/AWX")).toMatchObject({
      slots: 3,
      busy: 2,
      queued: undefined,
    });
  });

  it("is understood from an old standby, which has no controller and names no leader", () => {
    const metrics = parseOperatorMetrics('rest_client_requests_total{code="200",method="GET"} 4\n');
    expect(metrics).toMatchObject({ election: undefined, controllers: new Map(), canListResources: false });
  });

  it("ends the request if it is an HTTP 101", async () => {
    const reply = "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n";
    const server = createServer((socket) => socket.on("error", () => {}).once("data", () => socket.write(reply)));
    await once(server.listen(0, "127.0.0.1"), "listening");
    onTestFinished(() => void server.close());
    const url = `http://127.0.0.1:${server.address().port}/metrics`;
    expect(await linuxHost.get(url, { timeoutMs: 60_000, maxBytes: 100 })).toMatchObject({ status: 101 });
  }, 10_000);
});

it.each([
  ["--leader-elect", true],
  ["--enable-leader-election=True", true],
  ["--leader-elect=false", false],
  ["--leader-election-id=awx", false],
])("tells from the argument %s whether an operator elects a leader", async (flag, expected) => {
  const child = spawn("sh", ["-c", "echo; read line", "run", flag]);
  onTestFinished(() => void child.kill());
  await once(child.stdout, "data");
  expect(electsLeader(linuxHost, child.pid)).toBe(expected);
});
