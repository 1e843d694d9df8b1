"""Finding, reading, checking and editing mcp.json."""
