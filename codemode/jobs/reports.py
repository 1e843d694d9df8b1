"""Builds the summaries of a job and its calls that `codemode jobs` and `agent.jobs` show."""

from datetime import datetime
from typing import Any

import msgspec

from codemode.jobs.formats import ONCE, Aftermath, Details, Stored
from codemode.jobs.job import StoredJob
from codemode.jobs.vetting import Mask
from codemode.wire.jobs import UNKEYED, JobCall, JobDetails, JobSummary

_CALLS_AT_A_TIME = 2000
_SHOWN_AS = {Stored.SENT: "unknown", Stored.HANDLED: "failed"}


def summary(job: StoredJob, *, running: bool) -> JobSummary:
    """Summarise a job: its counts by state, and whether it has finished or stopped."""
    counts, facts = job.counts(), job.facts
    # A recurring job forgets the failures of earlier runs when it starts afresh.
    is_left = counts[Stored.SENT] or (not facts.recurring and (counts[Stored.FAILED] or counts[Stored.NOT_SENT]))
    finished_at = _iso(facts.finished) if facts.finished and not is_left else None
    return JobSummary(
        name=job.name,
        profile=job.full_name.profile,
        user=job.full_name.user,
        time=_iso(job.began),
        running=running,
        done=counts[Stored.DONE],
        failed=counts[Stored.FAILED],
        unknown=counts[Stored.SENT],
        not_sent=counts[Stored.NOT_SENT],
        skipped=counts[Stored.SKIPPED],
        under_way=len(job.under_way),
        finished=finished_at is not None,
        finished_at=finished_at,
        source=facts.source,
        recurring=facts.recurring,
        stopped=f"{facts.stop.reason}\n{facts.stop.advice}" if facts.stop else None,
    )


def details(job: StoredJob, mask: Mask, *, running: bool) -> JobDetails:
    """Return a job's summary, with its unknown, failed and unsent calls."""
    fields: dict[str, Any] = msgspec.structs.asdict(summary(job, running=running))
    unknown = _calls(job, mask, f"state = 'sent' AND id NOT IN ({job.ids_under_way})", sees_all=True)
    failed = _calls(job, mask, "state = 'failed'", sees_all=True)
    not_sent = _calls(job, mask, "state = 'notSent'", sees_all=True)
    return JobDetails(**fields, unknown_calls=unknown, failed_calls=failed, not_sent_calls=not_sent)


def calls_after(job: StoredJob, after: int, mask: Mask, *, sees_all: bool) -> list[JobCall]:
    """Return the next batch of calls after an id. Without `sees_all`, arguments that a profile bound are hidden."""
    return _calls(job, mask, f"id > {after:d}", sees_all=sees_all, limit=_CALLS_AT_A_TIME)


def _calls(job: StoredJob, mask: Mask, condition: str, *, sees_all: bool, limit: int = -1) -> list[JobCall]:
    """Read the stored calls that meet an SQL condition, with their secrets masked."""
    query = (
        "SELECT id, state, server, tool, arguments, time, coalesce(name, row_key), made, details, aftermath, "
        "CASE WHEN state != 'done' AND aftermath ISNULL THEN body END FROM calls LEFT JOIN endings USING (id) "
        f"WHERE tool != '{ONCE}' AND (writes OR state != 'sent') AND {condition} ORDER BY id LIMIT {limit}"
    )
    found = []
    for call_id, state, server, tool, stored, when, key, made, extra, aftermath, words in job.store.read(query):
        arguments = msgspec.json.decode(stored)
        if not sees_all:
            if extra:
                hidden = msgspec.json.decode(extra, type=Details).hidden
            elif made is None:
                # Format 1 does not say which arguments were bound, so all are hidden.
                hidden = list(arguments)
            else:
                hidden = []
            arguments = {name: value for name, value in arguments.items() if name not in hidden}
        shown_state = "underWay" if call_id in job.under_way else _SHOWN_AS.get(state, state)
        error = _why(aftermath) if aftermath else words and bytes(words).decode(errors="replace")
        shown_key = None if key is None or key.startswith(UNKEYED) else mask(key, server)
        found.append(JobCall(server, tool, mask(arguments, server), _iso(when), error, call_id, shown_state, shown_key))
    return found


def _why(stored: bytes) -> str | None:
    """Return the message or reason in a stored Aftermath."""
    aftermath = msgspec.json.decode(stored, type=Aftermath)
    return aftermath.failure.message if aftermath.failure else aftermath.outcome.reason


def _iso(time: float) -> str:
    return datetime.fromtimestamp(time).astimezone().isoformat(timespec="seconds")
