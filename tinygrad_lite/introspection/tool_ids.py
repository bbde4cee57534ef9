"""Reserve a `sys.monitoring` tool ID."""

import sys

TOOL_IDS = (4, 3, 5, 2, 1, 0)  # 4 and 3 are not reserved for debuggers, coverage, profilers or optimizers


def acquire_tool_id(tool_name: str) -> int:
    """Return the ID of `tool_name`. It is never freed: the next tool would inherit its disabled code."""
    ids_by_tool_name = {sys.monitoring.get_tool(tool_id): tool_id for tool_id in reversed(TOOL_IDS)}
    if tool_name in ids_by_tool_name:
        return ids_by_tool_name[tool_name]
    if None not in ids_by_tool_name:
        raise RuntimeError(f"all sys.monitoring tool IDs are in use, by {list(ids_by_tool_name)}")
    sys.monitoring.use_tool_id(ids_by_tool_name[None], tool_name)
    sys.monitoring.restart_events()  # an earlier tool with this ID may have disabled locations
    return ids_by_tool_name[None]
