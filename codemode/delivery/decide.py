"""The one function that decides how a call ended."""

import json
from collections.abc import Callable, Mapping
from enum import Enum, auto
from typing import Any

import msgspec

from codemode.base.text import one_line
from codemode.contracts.answer import Answer
from codemode.contracts.contract import NO_CONTRACT, Contract, Verdict
from codemode.contracts.terms import Match
from codemode.delivery import signs
from codemode.delivery.outcome import READ_DONE, WRITE_DONE, Ending, Outcome, State, carried_by
from codemode.errors import (
    McpAuthRequiredError,
    McpConnectionError,
    McpError,
    McpInputRequiredError,
    McpJobError,
    McpTimeoutError,
)

# In a result's `_meta`, where the server is another codemode: the state of the call that it made for us.
STATE_META_KEY = "codemode/state"
_MAX_REASON_CHARS = 500
_DECLARED: dict[Verdict, Ending] = {
    "unknown": Ending.DECLARED_UNKNOWN,
    "rateLimited": Ending.DECLARED_RATE_LIMITED,
    "failed": Ending.DECLARED_FAILED,
    "done": Ending.DECLARED_DONE,
}
# These say that the way to the tool was not open. Any other error says that the call itself is wrong, or not allowed.
_OBSTACLES = (McpConnectionError, McpTimeoutError, McpAuthRequiredError, McpJobError)


class Delivery(Enum):
    """What the transport knows. Not knowing is the default: only a proof makes a call NOT_SENT."""

    NOT_SENT = auto()
    MAY_HAVE_RUN = auto()
    ANSWERED = auto()


class Evidence(msgspec.Struct, gc=False):
    """All that is known when one try of a call ends."""

    delivery: Delivery
    writes: bool = True
    # What the server answered; or else the error, interrupt or cancellation that ended the try.
    answer: Answer | None = None
    error: BaseException | None = None
    tool: str = ""
    arguments: Mapping[str, Any] = {}
    contract: Contract = NO_CONTRACT
    # We had begun to stop the server, which answers whatever it is running with an error as it goes.
    server_is_stopping: bool = False
    # The transport was turned away for a rate limit, as by HTTP 429, with these words.
    turned_away_with: str | None = None
    # The outcome of the try before this one.
    earlier: Outcome | None = None


def decide(evidence: Evidence, mask: Callable[[str], str] = str) -> Outcome:
    """Decide the outcome of one attempt at a call. `mask` removes secrets from any text that the outcome quotes."""
    if evidence.delivery is Delivery.ANSWERED and evidence.answer is not None:
        outcome = _of_answer(evidence, evidence.answer, mask)
    else:
        outcome = _without_answer(evidence)
    was_in_doubt = evidence.writes and evidence.earlier is not None and evidence.earlier.state is State.UNKNOWN
    # That a later try did nothing says nothing of an earlier one.
    if was_in_doubt and outcome.state in (State.FAILED, State.NOT_SENT):
        return msgspec.structs.replace(outcome, ending=Ending.EARLIER_DOUBT)
    return outcome


def outcome_of(error: BaseException) -> Outcome:
    """Return the outcome attached to an error, or derive one from its fields if the call was never decided."""
    if outcome := carried_by(error):
        return outcome
    # A call that waits on a question has begun, and goes on if it is answered.
    has_begun = getattr(error, "outcome_unknown", False) or isinstance(error, McpInputRequiredError)
    return decide(Evidence(Delivery.MAY_HAVE_RUN if has_begun else Delivery.NOT_SENT, error=error))


def _without_answer(evidence: Evidence) -> Outcome:
    """Decide the outcome of a call that got no answer: it may have run, was refused, or could not be delivered."""
    error = evidence.error
    if evidence.delivery is not Delivery.NOT_SENT:
        ending = Ending.NO_ANSWER
    elif isinstance(error, Exception) and not isinstance(error, _OBSTACLES):
        ending = Ending.REFUSED
    else:
        ending = Ending.UNDELIVERED
    stated_ms = error.retry_after_ms if isinstance(error, McpError) else None
    if evidence.turned_away_with is None:
        return Outcome(ending, evidence.writes, retry_after_ms=stated_ms)
    guessed_ms = signs.rate_limit_in(f"rate limit: {evidence.turned_away_with}").wait_ms
    return Outcome(
        ending,
        evidence.writes,
        rate_limited=True,
        retry_after_ms=guessed_ms if stated_ms is None else stated_ms,
        wait_is_guessed=stated_ms is None and guessed_ms is not None,
    )


def _of_answer(evidence: Evidence, answer: Answer, mask: Callable[[str], str]) -> Outcome:
    """Decide the outcome of an answered call. Unless it succeeded, add the reason, advice and any rate limit."""
    ending = _ending_of(evidence, answer)
    if ending is Ending.RESULT:
        return WRITE_DONE if evidence.writes else READ_DONE
    if ending is Ending.DECLARED_DONE:
        return Outcome(ending, evidence.writes)
    words = signs.all_words(answer)
    limit = signs.rate_limit_in(words)
    stated_ms = evidence.error.retry_after_ms if isinstance(evidence.error, McpError) else None
    quoted = mask(answer.text or words)
    return Outcome(
        ending,
        evidence.writes,
        reason=one_line(quoted, _MAX_REASON_CHARS) or "The result is empty.",
        advice=_advice(evidence, answer, ending, mask),
        rate_limited=limit.is_reported or ending is Ending.DECLARED_RATE_LIMITED,
        retry_after_ms=limit.wait_ms if stated_ms is None else stated_ms,
        wait_is_guessed=stated_ms is None and limit.wait_ms is not None,
    )


def _ending_of(evidence: Evidence, answer: Answer) -> Ending:
    """Classify an answer. The contract decides first, then a state reported by another codemode, then guesses."""
    if answer.is_error and evidence.server_is_stopping:
        return Ending.ERROR_WHILE_STOPPING
    contract = evidence.contract
    verdict = contract.verdict(answer) if contract.clauses else None
    if verdict:
        return _DECLARED[verdict]
    if answer.reported_state == State.UNKNOWN:
        return Ending.DECLARED_UNKNOWN
    if answer.reported_state in (State.FAILED, State.NOT_SENT):
        return Ending.DECLARED_FAILED
    if answer.is_error:
        return Ending.DOUBTFUL_ERROR if signs.shows_doubt(answer) else Ending.TURNED_DOWN
    if contract.clauses and contract.describes_success:
        return Ending.UNMATCHED_RESULT
    if signs.sign_of_failure(answer, evidence.arguments, writes=evidence.writes):
        return Ending.SUSPECT_RESULT
    return Ending.RESULT


def _advice(evidence: Evidence, answer: Answer, ending: Ending, mask: Callable[[str], str]) -> str | None:
    """Suggest the contract line that would settle an ending which is only a guess. None for other endings."""
    if ending is Ending.UNMATCHED_RESULT:
        return "It matches nothing in the tool's contract, which says what success looks like."
    is_guess = ending is Ending.SUSPECT_RESULT or (ending is Ending.DOUBTFUL_ERROR and evidence.writes)
    if not is_guess:
        return None
    # Masked before a pattern is cut from it, which could leave half a secret.
    shown = Answer(mask(answer.text), answer.structured, answer.is_error)
    match = None if answer.is_error else signs.sign_of_failure(shown, evidence.arguments, writes=True)
    if match is None and not shown.text.strip():
        return None
    line = mask(contract_line(evidence.tool, "failed", match or signs.match_for_text(shown.text)))
    return (
        "If such an answer means that nothing was done, add this to the server's entry; "
        f'if all is well, with "done":\n  {line}'
    )


def contract_line(tool: str, verdict: Verdict, match: Match) -> str:
    """Format a `contract` entry that the user can paste into a server's config."""
    return f'"contract": {json.dumps({tool: {verdict: [msgspec.to_builtins(match)]}}, ensure_ascii=False)}'
