// Serves the reference filesystem server by streamable HTTP, with the official SDK's transports. It prints its URL.
const { randomUUID } = require("node:crypto");
const { StdioClientTransport } = require("@modelcontextprotocol/sdk/client/stdio.js");
const { StreamableHTTPServerTransport } = require("@modelcontextprotocol/sdk/server/streamableHttp.js");

const [command, ...args] = process.argv.slice(2);
const sessions = new Map();

function open() {
  const server = new StdioClientTransport({ command, args, stderr: "ignore" });
  const client = new StreamableHTTPServerTransport({
    sessionIdGenerator: randomUUID,
    onsessioninitialized: (id) => sessions.set(id, client) && server.start(),
  });
  client.onmessage = (message) => server.send(message);
  server.onmessage = (message) => client.send(message).catch(() => {});
  client.onclose = () => server.close();
  return client;
}

const listener = require("node:http").createServer((request, response) =>
  (sessions.get(request.headers["mcp-session-id"]) ?? open()).handleRequest(request, response),
);
listener.listen(0, "127.0.0.1", () => console.log(`http://127.0.0.1:${listener.address().port}/mcp`));
