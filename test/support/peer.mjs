// A server on a thread of its own: in the test's event loop, a slow write to disk would silence its stream.
// A client's first words choose what it does: "stream", "close" its own side, or "answer in SECONDS".
import { createServer } from "node:net";
import { parentPort, workerData } from "node:worker_threads";

const server = createServer({ allowHalfOpen: true }, (socket) => {
  const stream = () => socket.writable && socket.write("x", () => setTimeout(stream, 100));
  let request = "";
  socket.on("error", () => {});
  socket.on("end", () => request.includes("stream") || socket.end());
  socket.once("data", (data) => {
    request = String(data);
    if (request.includes("stream")) stream();
    if (request.startsWith("close")) socket.end();
    if (request.startsWith("answer in ")) setTimeout(() => socket.write("!"), 1000 * request.slice(10));
  });
});
server.listen(workerData, () => parentPort.postMessage(server.address()));
