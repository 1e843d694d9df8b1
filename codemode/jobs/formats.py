"""What a job stores. Every name, value and digest here is a stored format."""

import hashlib
import uuid
from enum import StrEnum
from typing import Any

import msgspec

from codemode.contracts.answer import Answer
from codemode.delivery.outcome import Outcome
from codemode.schema.canonical import canonical_json
from codemode.wire.failures import Failure

FORMAT = 2
# `agent.once` stores its values as calls of this tool, which has no server.
ONCE = "codemode/once"

_FORMAT_1 = """
CREATE TABLE job (name TEXT NOT NULL, profile TEXT, user TEXT, run INTEGER NOT NULL, time REAL NOT NULL);
-- `run` is the latest that made this call or was answered by it. `heard` is 0 if its caller left before the result.
CREATE TABLE calls (
    id INTEGER PRIMARY KEY, key BLOB NOT NULL, run INTEGER NOT NULL, state TEXT NOT NULL, writes INTEGER NOT NULL,
    heard INTEGER NOT NULL, time REAL NOT NULL, server TEXT NOT NULL, tool TEXT NOT NULL, arguments BLOB NOT NULL
);
CREATE INDEX calls_by_key ON calls (key);
-- A result as its server wrote it, or the words of an error.
CREATE TABLE endings (id INTEGER PRIMARY KEY, body BLOB NOT NULL);
"""
_FORMAT_2 = """
ALTER TABLE job ADD facts BLOB;
-- How many times a write has been about to leave. The job's manifest has the same count.
ALTER TABLE job ADD intents INTEGER NOT NULL DEFAULT 0;
-- `run` is negative once a row is entered again in that same run.
-- The run that last sent it. NULL for a call of format 1.
ALTER TABLE calls ADD made INTEGER;
-- The caller's own key; its row of an `agent.map`; and the id of its task's previous call.
ALTER TABLE calls ADD name TEXT;
ALTER TABLE calls ADD row_key TEXT;
ALTER TABLE calls ADD row_id INTEGER;
ALTER TABLE calls ADD after INTEGER NOT NULL DEFAULT 0;
-- A `Details`, where the call has any.
ALTER TABLE calls ADD details BLOB;
CREATE INDEX calls_by_row ON calls (row_key) WHERE row_key IS NOT NULL;
CREATE INDEX calls_by_previous ON calls (after) WHERE after > 0;
-- An `Aftermath`, for any ending but a plain result.
ALTER TABLE endings ADD aftermath BLOB;
-- `value` is what the row's function returned, and NULL while the row is unfinished. `made` is its first run.
-- Its calls have `calls_key` as their `row_key`. That is its first key, should the user give it another.
CREATE TABLE rows (
    id INTEGER PRIMARY KEY, step TEXT NOT NULL, key TEXT NOT NULL, content BLOB NOT NULL, run INTEGER NOT NULL,
    made INTEGER NOT NULL, time REAL NOT NULL, calls_key TEXT NOT NULL, value BLOB, UNIQUE (step, key)
);
"""


def upgrade_from(found: int) -> str:
    """Return the SQL transaction that brings a file to the current format. An empty file has format 0."""
    steps = "".join((_FORMAT_1, _FORMAT_2)[found:])
    return f"BEGIN IMMEDIATE; {steps} {f'PRAGMA user_version = {FORMAT};' if steps else ''} COMMIT;"


class Stored(StrEnum):
    """The state of a call in the file."""

    # Under way, or else unknown.
    SENT = "sent"
    DONE = "done"
    FAILED = "failed"
    NOT_SENT = "notSent"
    SKIPPED = "skipped"
    # It failed, and its row caught that and finished.
    HANDLED = "handled"


class Details(msgspec.Struct, omit_defaults=True):
    # The arguments that a profile bound, which their caller may not see.
    hidden: list[str] = []
    # The idempotency key that it was sent with.
    idempotency_key: Any = None
    # What made its key, if it is a row of `tool.map`.
    key_scheme: str | None = None
    # For a value of `agent.once`: the ids of the calls that its function made.
    inner_calls: list[int] = []
    # The parameter that held its idempotency key. Older files do not say.
    idempotency_parameter: str | None = None


class Aftermath(msgspec.Struct, omit_defaults=True):
    """How a call ended, where it was anything but a plain success."""

    outcome: Outcome
    # None where the ending's body is a result.
    failure: Failure | None = None
    # What the server said, so that a contract which is written later can settle it.
    answer: Answer | None = None


class Setting(msgspec.Struct, array_like=True, frozen=True):
    """One thing that decides where a server's calls go: its digest, and how it may be shown."""

    digest: str
    shown: str


Target = dict[str, Setting]


class RunStop(msgspec.Struct, omit_defaults=True):
    """Why a run was stopped, and what `accept` then does."""

    run: int
    reason: str
    advice: str
    # Take this as the server's target. With none, the server is forgotten.
    server: str | None = None
    target: Target | None = None
    # Count no write up to this id as a twin, and no row up to that one.
    up_to_call: int = 0
    up_to_row: int = 0
    # It stops every run, and not only the one in which it arose.
    lasts: bool = False
    # Take over the job of the same name from this config, which is gone.
    moved_from: str | None = None


class Facts(msgspec.Struct, omit_defaults=True):
    """What is known of the job as a whole."""

    # New whenever the job starts afresh. Idempotency keys are made from it.
    cycle: str = msgspec.field(default_factory=lambda: uuid.uuid4().hex)
    source: str | None = None
    recurring: bool = False
    resend_failed: bool = True
    temporary: bool = False
    # When the latest run ended with nothing left to do. None if it did not.
    finished: float | None = None
    # Whether the run before the latest did.
    had_finished: bool = False
    state: dict[str, Any] = {}
    # What its clients had received when they stored values of their own in it.
    labels: set[str] = set()
    # By the name under which the job first met each server; and those names, by a server's present one.
    targets: dict[str, Target] = {}
    former_names: dict[str, str] = {}
    stop: RunStop | None = None
    accepted_calls: int = 0
    accepted_rows: int = 0
    # By step of `agent.map`: the latest versions of its function that have had rows to run.
    versions: dict[str, list[str]] = {}
    # The highest id that a deleted call had.
    last_id: int = 0


def key_of(*parts: Any) -> bytes:
    """Return the digest by which a job knows a call. For a plain call, the parts are server, tool and arguments."""
    return hashlib.sha256(canonical_json(list(parts))).digest()[:16]


def idempotency_key(cycle: str, call_id: int, key: bytes) -> str:
    """Derive a call's idempotency key. It is a UUID, since servers that limit the form ask for that one."""
    return str(uuid.UUID(bytes=key_of(cycle, call_id, key.hex()), version=4))
