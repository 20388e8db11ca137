"""The structured_plan and native_tool_calls planners."""
