"""Tools from the MCP servers in `mcp_servers`. Only `connection` imports the optional `mcp` package."""
