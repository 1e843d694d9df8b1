"""Every way in which a call can end, and the state that each leaves it in. `docs/delivery.md` has the same table."""

from enum import StrEnum
from typing import NamedTuple

import msgspec

from codemode.errors import McpError


class State(StrEnum):
    DONE = "done"
    FAILED = "failed"
    UNKNOWN = "unknown"
    NOT_SENT = "notSent"
    PLANNED = "planned"
    SKIPPED = "skipped"


# The states of a row that has nothing left to send.
NOTHING_LEFT = (State.DONE, State.PLANNED, State.SKIPPED)


class Ending(StrEnum):
    """The ways in which a call can end. Jobs and recordings store these values, so they must not change."""

    RESULT = "result"
    DECLARED_DONE = "declaredDone"
    UNDELIVERED = "undelivered"
    REFUSED = "refused"
    TURNED_DOWN = "turnedDown"
    DECLARED_FAILED = "declaredFailed"
    DECLARED_RATE_LIMITED = "declaredRateLimited"
    DOUBTFUL_ERROR = "doubtfulError"
    ERROR_WHILE_STOPPING = "errorWhileStopping"
    SUSPECT_RESULT = "suspectResult"
    DECLARED_UNKNOWN = "declaredUnknown"
    UNMATCHED_RESULT = "unmatchedResult"
    NO_ANSWER = "noAnswer"
    EARLIER_DOUBT = "earlierDoubt"
    COLLECTED = "collected"
    SKIPPED = "skipped"


class Meaning(NamedTuple):
    """One row of `MEANINGS`: the state in which an ending leaves a write, and a read."""

    of_a_write: State
    of_a_read: State
    # Whether the server gave an answer, which `retry_if` may judge.
    answered: bool


MEANINGS = {
    Ending.RESULT: Meaning(State.DONE, State.DONE, answered=True),
    Ending.DECLARED_DONE: Meaning(State.DONE, State.DONE, answered=True),
    Ending.UNDELIVERED: Meaning(State.NOT_SENT, State.NOT_SENT, answered=False),
    Ending.REFUSED: Meaning(State.FAILED, State.FAILED, answered=False),
    Ending.TURNED_DOWN: Meaning(State.FAILED, State.FAILED, answered=True),
    Ending.DECLARED_FAILED: Meaning(State.FAILED, State.FAILED, answered=True),
    Ending.DECLARED_RATE_LIMITED: Meaning(State.FAILED, State.FAILED, answered=True),
    Ending.DOUBTFUL_ERROR: Meaning(State.UNKNOWN, State.FAILED, answered=True),
    Ending.ERROR_WHILE_STOPPING: Meaning(State.UNKNOWN, State.FAILED, answered=True),
    Ending.SUSPECT_RESULT: Meaning(State.UNKNOWN, State.FAILED, answered=True),
    Ending.DECLARED_UNKNOWN: Meaning(State.UNKNOWN, State.FAILED, answered=True),
    Ending.UNMATCHED_RESULT: Meaning(State.UNKNOWN, State.FAILED, answered=True),
    Ending.NO_ANSWER: Meaning(State.UNKNOWN, State.UNKNOWN, answered=False),
    Ending.EARLIER_DOUBT: Meaning(State.UNKNOWN, State.UNKNOWN, answered=False),
    Ending.COLLECTED: Meaning(State.PLANNED, State.PLANNED, answered=False),
    Ending.SKIPPED: Meaning(State.SKIPPED, State.SKIPPED, answered=False),
}


class Outcome(msgspec.Struct, frozen=True, omit_defaults=True, gc=False, rename="camel"):
    """How one call ended. `decide` makes it, the reply carries it, and everything else only reads it."""

    ending: Ending
    writes: bool = True
    # Why a result counts as a failure.
    reason: str | None = None
    # Where the ending rests on a guess: the line of a contract that would settle it.
    advice: str | None = None
    rate_limited: bool = False
    # The wait that the server asked for, and whether that was read from its prose.
    retry_after_ms: float | None = None
    wait_is_guessed: bool = False

    @property
    def state(self) -> State:
        meaning = MEANINGS[self.ending]
        return meaning.of_a_write if self.writes else meaning.of_a_read

    @property
    def answered(self) -> bool:
        return MEANINGS[self.ending].answered

    @property
    def never_left(self) -> bool:
        """Whether the request was certainly never sent to the server."""
        return self.ending in (Ending.UNDELIVERED, Ending.REFUSED)


WRITE_DONE = Outcome(Ending.RESULT)
READ_DONE = Outcome(Ending.RESULT, writes=False)
NOT_SENT = Outcome(Ending.UNDELIVERED)
UNKNOWN = Outcome(Ending.NO_ANSWER)
_ATTRIBUTE = "_outcome"


def attach(error: BaseException, outcome: Outcome) -> None:
    """Store the call's outcome on `error`, and set its `outcome_unknown` and `retry_after_ms` to agree."""
    fields = vars(error)
    fields[_ATTRIBUTE] = outcome
    fields["outcome_unknown"] = outcome.state is State.UNKNOWN
    if isinstance(error, McpError) and outcome.retry_after_ms is not None:
        error.retry_after_ms = outcome.retry_after_ms


def carried_by(error: BaseException) -> Outcome | None:
    """Return the outcome that `attach` stored on `error`, or None if it has none."""
    outcome: Outcome | None = vars(error).get(_ATTRIBUTE)
    return outcome
