import { once } from "node:events";
import { createServer } from "node:net";
import { describe, expect, it, onTestFinished } from "vitest";
import { linuxHost } from "../../../src/linux/node/host.ts";
import { controllerOf, parseOperatorMetrics } from "../../../src/reconciles/metrics-text.ts";
import { metricsText } from "../../support/operator.ts";

describe("a reply with the operator's metrics", () => {
  it("names a controller with or without the version", () => {
    const text = metricsText({ slots: 3, busy: 2, queued: 1, errors: 4 });
    for (const variant of [text, text.replaceAll("awx-controller", "awx-v1beta1-controller")]) {
      const controller = controllerOf(parseOperatorMetrics(variant), "awx.ansible.com/v1beta1/AWX");
      expect(controller).toEqual({ slots: 3, busy: 2, queued: 1, errors: 4 });
    }
  });

  it("gives no resource whose name is unfit for a terminal", () => {
    const { resources } = parseOperatorMetrics(metricsText({ names: ["demo", "a\u001b[2J", "a/b"] }));
    expect([...resources.keys()]).toEqual(["awx.ansible.com/v1beta1/AWX/prod/demo"]);
  });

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
