// The official TypeScript client, as a host: node drive_serve.mjs GATE CODE COMMAND...
// It runs CODE through `codemode serve`, opens the file GATE once the cell has outlasted a reply, and prints what it saw.
import { writeFileSync } from "node:fs";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
import { ElicitRequestSchema } from "@modelcontextprotocol/sdk/types.js";

const [gate, code, command, ...args] = process.argv.slice(2);
const seen = { questions: [], progress: [], blocks: [] };

const client = new Client({ name: "typescript-host", version: "1" }, { capabilities: { elicitation: {} } });
client.setRequestHandler(ElicitRequestSchema, (request) => {
  seen.questions.push(request.params.message);
  return { action: "accept", content: { size: "large" } };
});
await client.connect(new StdioClientTransport({ command, args, env: process.env }));

async function call(name, input) {
  const onprogress = (report) => seen.progress.push(report.message);
  const { content } = await client.callTool({ name, arguments: input }, undefined, { onprogress });
  seen.blocks.push(...content);
  return content.map((block) => block.text ?? "").join("\n");
}

seen.tools = (await client.listTools()).tools.map((tool) => tool.name);
await call("search", { query: "write a file" });
let text = await call("execute", { code });
while (text.includes("still running")) {
  if (text.includes("ordered")) writeFileSync(gate, "");
  text = await call("wait", {});
}
await client.close();
console.log(JSON.stringify(seen));
