"""`codemode serve`: an MCP server on stdio, in front of all the others."""
