import type { AddressInfo, Socket } from "node:net";
import { type FastifyInstance, fastify } from "fastify";
import { errorCode } from "../linux/host.ts";

const MAX_ANNOUNCEMENT_BYTES = 16 * 1024;
const MAX_CONNECTIONS = 128;
/** Longer than a usual scrape interval, so that Prometheus keeps its connection. */
const KEEP_ALIVE_MS = 65_000;

export interface Routes {
  metricsType: string;
  metrics(): Promise<string>;
  healthy(): boolean;
  /** `selector` is a RESOURCE, as `ps` takes it. */
  status(selector?: string): Promise<object>;
  /** Returns whether the announcement was accepted. */
  announce(body: unknown): Promise<boolean>;
}

export interface Address {
  /** Undefined for every interface. */
  host: string | undefined;
  port: number;
}

export function createServer(routes: Routes): FastifyInstance {
  // No route has a schema, and Fastify's schema compilers take megabytes of memory.
  const noCompiler = () => (): never => {
    throw new Error("schemas are not in use");
  };
  // No timeout is set on requests, since it would drop clients whenever the watchdog is short of CPU.
  const app = fastify({
    bodyLimit: 1024,
    keepAliveTimeout: KEEP_ALIVE_MS,
    schemaController: { compilersFactory: { buildValidator: noCompiler, buildSerializer: noCompiler } },
  });
  limitConnections(app);
  const metrics = coalesce(routes.metrics);
  const statusOf = async (selector?: string): Promise<string> => `${JSON.stringify(await routes.status(selector))}\n`;
  const status = coalesce(statusOf);
  app.get("/metrics", async (_, reply) => reply.type(routes.metricsType).send(await metrics()));
  app.get("/healthz", (_, reply) =>
    routes.healthy()
      ? reply.send("ok")
      : reply.code(503).send("the watchdog has stopped scanning; look for scan_error in its log"),
  );
  app.get<{ Querystring: { resource?: unknown } }>("/status", async (request, reply) => {
    if (!isLocal(request.socket)) {
      return reply
        .code(403)
        .send("/status shows task names, so it is served on localhost only; use kubectl port-forward\n");
    }
    const { resource } = request.query;
    return reply.type("application/json").send(await (typeof resource === "string" ? statusOf(resource) : status()));
  });
  app.post("/announcements", { bodyLimit: MAX_ANNOUNCEMENT_BYTES }, async (request, reply) =>
    isLocal(request.socket) && (await routes.announce(request.body))
      ? reply.code(204).send()
      : reply.code(403).send("only the cure and abort commands may announce what they end\n"),
  );
  app.setNotFoundHandler((_, reply) => reply.code(404).send("not found; try /metrics, /healthz or /status\n"));
  app.setErrorHandler((error: { statusCode?: number }, _, reply) =>
    reply.code(error.statusCode ?? 500).send(`${errorCode(error)}\n`),
  );
  return app;
}

/** Returns the bound address. */
export async function listen(app: FastifyInstance, { host = "", port }: Address): Promise<string> {
  // With an empty host, Node listens on every interface, by IPv6 where the kernel has it.
  await app.listen({ host, port });
  const bound = app.server.address() as AddressInfo;
  return bound.family === "IPv6" ? `[${bound.address}]:${bound.port}` : `${bound.address}:${bound.port}`;
}

/** Istio's proxy connects from 127.0.0.6 for every client in the mesh, but it connects to the pod's own address. */
function isLocal({ remoteAddress, localAddress }: Socket): boolean {
  return isLoopback(remoteAddress) && isLoopback(localAddress);
}

function isLoopback(address: string | undefined): boolean {
  return /^(::1$|(::ffff:)?127\.)/.test(address ?? "");
}

/** Requests that arrive together share one response, so many clients cost no more than one. */
function coalesce(produce: () => Promise<string>): () => Promise<string> {
  let pending: Promise<string> | undefined;
  return () => {
    pending ??= produce().finally(() => {
      pending = undefined;
    });
    return pending;
  };
}

/** Drops the oldest connection for a new one. Refusing the new one would let idle clients lock out the liveness probe. */
function limitConnections(app: FastifyInstance): void {
  const open = new Set<Socket>();
  app.server.on("connection", (socket: Socket) => {
    open.add(socket);
    socket.once("close", () => open.delete(socket));
    const [oldest] = open;
    if (oldest && open.size > MAX_CONNECTIONS) {
      open.delete(oldest);
      oldest.destroy();
    }
  });
}
