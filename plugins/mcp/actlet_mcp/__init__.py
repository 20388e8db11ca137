"""MCP tools as actlet Actions, and actlet as an MCP server."""
