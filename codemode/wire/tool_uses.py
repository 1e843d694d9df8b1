"""A cell's calls, counted by tool, as a notebook shows them."""

from codemode.values import CallRecord
from codemode.wire.errands import ToolUse

# A write that leaves any doubt is "unknown" in the journal, so its "error" means that it did nothing.
_WITHOUT_EFFECT = ("error", "refused", "remembered")


def writes_and_unwritten(calls: list[CallRecord]) -> tuple[list[ToolUse], list[ToolUse]]:
    """Count the calls that ran, or may have; and those that had no effect. Planned calls are in neither."""
    made = [call for call in calls if call.outcome != "planned"]
    writes = _uses([call for call in made if call.outcome not in _WITHOUT_EFFECT])
    unwritten = _uses([call for call in made if call.outcome in _WITHOUT_EFFECT])
    return writes, unwritten


def _uses(calls: list[CallRecord]) -> list[ToolUse]:
    """Count the calls of each tool, and how many of them have an unknown outcome."""
    uses: dict[tuple[str, str], ToolUse] = {}
    for call in calls:
        use = uses.setdefault((call.server, call.tool), ToolUse(call.server, call.tool, 0))
        use.calls += 1
        use.unknown += call.outcome == "unknown"
    return list(uses.values())
