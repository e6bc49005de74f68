// A server on a thread of its own: in the test's event loop, a slow write to disk would silence its stream.
import { createServer } from "node:net";
import { parentPort, workerData } from "node:worker_threads";

const server = createServer((socket) => {
  const stream = () => socket.writable && socket.write("x", () => setTimeout(stream, 100));
  socket.on("error", () => {}).on("data", (data) => String(data) === "stream" && stream());
});
server.listen(workerData, () => parentPort.postMessage(server.address()));
