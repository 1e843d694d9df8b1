"""When a call with `retries` is tried again, and after how long."""

import random
from enum import Enum, auto

from codemode.delivery import signs
from codemode.delivery.decide import contract_line
from codemode.delivery.outcome import Ending, Outcome, State
from codemode.errors import McpConnectionError, McpTimeoutError

_FIRST_WAIT_S = 0.2
_MAX_WAIT_S = 30.0
# A limit that names no wait is most often one for each minute, so five tries must span more than that.
_WAITS_FOR_A_LIMIT_S = (1.0, 5.0, 20.0, 60.0)
_MAX_ASKED_WAIT_MS = 86_400_000
_TRANSIENT_ENDINGS = (Ending.NO_ANSWER, Ending.DOUBTFUL_ERROR, Ending.ERROR_WHILE_STOPPING, Ending.DECLARED_UNKNOWN)


class NextStep(Enum):
    STOP = auto()
    RETRY = auto()
    # Only the caller's `retry_if` can tell.
    ASK_CALLER = auto()


def next_step(outcome: Outcome, error: BaseException | None, *, harmless: bool) -> NextStep:
    """Decide whether to retry a call that has attempts left. `harmless` says that running it twice would do no harm."""
    if outcome.state in (State.DONE, State.PLANNED, State.SKIPPED):
        return NextStep.STOP
    if (outcome.retry_after_ms or 0) > _MAX_ASKED_WAIT_MS:
        return NextStep.STOP
    if outcome.ending is Ending.DECLARED_RATE_LIMITED:
        return NextStep.RETRY
    if outcome.answered:
        may_clear_up = outcome.rate_limited or outcome.ending in _TRANSIENT_ENDINGS
        return NextStep.RETRY if harmless and may_clear_up else NextStep.ASK_CALLER
    is_transient = isinstance(error, McpConnectionError | McpTimeoutError)
    return NextStep.RETRY if is_transient and (harmless or outcome.never_left) else NextStep.STOP


def wait_s(outcome: Outcome, retries_used: int) -> float:
    """Return the seconds to wait before the next attempt: exponential backoff with jitter, or what the server asked."""
    if outcome.rate_limited and outcome.retry_after_ms is None:
        return _WAITS_FOR_A_LIMIT_S[min(retries_used, len(_WAITS_FOR_A_LIMIT_S) - 1)] * random.uniform(1, 1.25)
    grown_s = min(_FIRST_WAIT_S * 2.0 ** min(retries_used, 16), _MAX_WAIT_S) * random.uniform(0.5, 1)
    return max(grown_s, (outcome.retry_after_ms or 0) / 1000)


def why_not(outcome: Outcome, name: str, tool: str) -> str | None:
    """Explain why a write that seems to have been rate limited was not retried. None for any other outcome."""
    if not (outcome.rate_limited and outcome.answered):
        return None
    line = contract_line(tool, "rateLimited", signs.match_for_text(outcome.reason or ""))
    return (
        f"This was not tried again, since {name} may write. If it only reads, pass `read_only=True`. "
        f"If this error means that it did nothing, pass `retry_if`, or add this to the server's entry:\n  {line}"
    )
