"""The sizes past which input is refused."""

MIB = 1024 * 1024
MAX_MESSAGE_BYTES = 128 * MIB
MAX_CONFIG_BYTES = 4 * MIB
MAX_TOOLS = 10_000
MAX_DEPTH = 128
# What one reply to an agent shows of a cell's output, and what the kernel keeps of it for the next cell.
MAX_OUTPUT_CHARS = 10_000
MAX_KEPT_OUTPUT_CHARS = 5_000_000


def too_deep(value: object, limit: int = MAX_DEPTH) -> bool:
    """Whether lists and dicts nest more than `limit` deep."""
    level = [value]
    for _ in range(limit + 1):
        containers = [item.values() if isinstance(item, dict) else item for item in level if type(item) in (dict, list)]
        if not containers:
            return False
        level = [child for children in containers for child in children]  # type: ignore[attr-defined]
    return True
