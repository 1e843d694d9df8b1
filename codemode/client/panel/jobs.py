"""The panel's jobs: each with its counts, and a button for each write that is unknown."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Callable
from functools import partial

from codemode.base.text import one_line
from codemode.client import background
from codemode.client.session import Session
from codemode.display.controls.cards import Button, Card, Code, Part, Text
from codemode.errors import McpNotFoundError
from codemode.wire import operations as ops
from codemode.wire.jobs import JobCall, JobSummary, Verdict

_MAX_JOBS = 10
_MAX_UNKNOWN = 10
_VERDICTS: dict[str, Verdict] = {"It ran": "ran", "It did not run": "notRun", "Skip it": "skip"}


class JobsPart:
    def __init__(self, session: Session, redraw: Callable[[], None]) -> None:
        self._session = session
        self._redraw = redraw
        self._jobs: list[JobSummary] = []
        self._left_out = 0
        self._unknown: list[tuple[JobSummary, JobCall]] = []

    async def refresh(self) -> None:
        """Fetch the jobs to show, and the unknown calls of those that are not running."""
        found = await self._session.request(ops.ListJobs())
        # Those that need somebody first, and then the latest.
        self._jobs = sorted(found, key=lambda job: (not job.finished, job.time), reverse=True)[:_MAX_JOBS]
        self._left_out = len(found) - len(self._jobs)
        unknown = []
        for job in self._jobs:
            if job.unknown and not job.running:
                with contextlib.suppress(McpNotFoundError):
                    details = await self._session.request(ops.ShowJob(job.name, job.profile, job.user))
                    unknown += [(job, call) for call in details.unknown_calls[:_MAX_UNKNOWN]]
        self._unknown = unknown

    def cards(self) -> list[Card]:
        """Return a card for each job, each followed by cards for its unknown calls."""
        cards = []
        for job in self._jobs:
            cards.append(self._job_card(job))
            cards += [self._call_card(job, call) for its_job, call in self._unknown if its_job is job]
        if self._left_out:
            cards.append(Card("more jobs", f"{self._left_out:,} more: see `await agent.jobs.list()`", shape="row"))
        return cards

    def _job_card(self, job: JobSummary) -> Card:
        """Build a job's card: its counts, and an Accept button if it has stopped."""
        counts = {"done": job.done, "failed": job.failed, "unknown": job.unknown, "under way": job.under_way}
        parts = [Text(" · ".join(f"{count:,} {what}" for what, count in counts.items() if count), "muted")]
        buttons = []
        if job.stopped and not job.running:
            parts.append(Text(job.stopped, "bad"))
            accept = partial(self._ask, ops.AcceptJob(job.name, job.profile, job.user))
            buttons.append(Button("Accept", accept, typed=f"await agent.jobs.accept({job.name!r})"))
        owner = " ".join(filter(None, (job.user, job.profile)))
        title = f"{job.name} ({owner})" if owner else job.name
        return Card(f"job {job.name} {owner}", title, _badge(job), parts, (), buttons, "row")

    def _call_card(self, job: JobSummary, call: JobCall) -> Card:
        """Build the card of a call whose outcome is unknown, with a button for each way to settle it."""
        buttons = [
            Button(
                label,
                partial(self._ask, ops.SettleCalls(job.name, [call.id], verdict, None, job.profile, job.user)),
                typed=f"await agent.jobs.settle({job.name!r}, {call.id}, {verdict!r})",
            )
            for label, verdict in _VERDICTS.items()
        ]
        shown = Code(one_line(json.dumps(call.arguments, ensure_ascii=False), 500))
        # With its time, so that a late press cannot settle a later try of the same call.
        card_id = f"call {job.name} {job.profile} {job.user} {call.id} {call.time}"
        title = f"Did {call.server}.{call.tool} run?"
        parts: list[Part] = [shown, *([Text(one_line(call.error, 300), "muted")] if call.error else [])]
        return Card(card_id, title, Text("unknown", "bad"), parts, (), buttons, "row")

    async def _ask(self, op: ops.SettleCalls | ops.AcceptJob, entries: object) -> None:
        await background.muted(self._session.request(op))
        await self.refresh()
        self._redraw()


def _badge(job: JobSummary) -> Text:
    if job.running:
        return Text("running", "muted")
    return Text("finished", "good") if job.finished else Text("stopped" if job.stopped else "unfinished", "bad")
