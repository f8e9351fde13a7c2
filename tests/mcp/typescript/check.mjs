// Lists the tools and makes two calls with the official TypeScript client, then prints what it saw.
// node check.mjs legacy|auto stdio COMMAND ARGS...    or    node check.mjs legacy|auto http URL
import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";

const [mode, kind, target, ...args] = process.argv.slice(2);
const headers = { authorization: `Bearer ${process.env.CAPGATE_TOKEN}` };
const transport =
  kind === "stdio"
    ? new StdioClientTransport({ command: target, args, env: process.env })
    : new StreamableHTTPClientTransport(new URL(target), { requestInit: { headers } });

const client = new Client({ name: "check", version: "1" }, { versionNegotiation: { mode } });
await client.connect(transport);
const { tools } = await client.listTools();
const found = await client.callTool({ name: "slack_search", arguments: { query: "deploy" } });
const refused = await client.callTool({ name: "slack_search", arguments: {} });
const version = client.getNegotiatedProtocolVersion();
await client.close();
console.log(JSON.stringify({ version, tools, found, refused }));
