// Reports the answer of an MCP server that runs in the sandbox.
try {
  await report({value: await __mcp(JSON.parse(text.request))});
} catch (error) {
  await report({error: error.message.replace(/^__mcp: /, "")});
}
