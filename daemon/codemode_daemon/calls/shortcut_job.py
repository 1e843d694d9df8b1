"""What `Remember` and `write_ahead` do for a job's call, done without a task, for the shortcut.

It covers only a call that is new to a job with no earlier run to match it against. The rules are the job's own, in
`codemode/jobs/`, and the order is the stages': stored, on disk if it writes, sent, and its result committed.
"""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Callable

import msgspec

from codemode.delivery.outcome import NOT_SENT
from codemode.errors import McpConfigError, McpError
from codemode.jobs.calls import Sending
from codemode.wire.receipts import Memory
from codemode_daemon.calls.replies import Reply
from codemode_daemon.calls.stage import Call, Context, Target
from codemode_daemon.calls.stages.remember import as_incoming_call
from codemode_daemon.calls.stages.write_ahead import warn_of_unstored_result
from codemode_daemon.clients.client import Caller
from codemode_daemon.jobs.open_job import OpenJob
from codemode_daemon.jobs.runs import Jobs
from codemode_daemon.runtime.wording import failure


class JobRecord:
    """A call that its job has stored as sent. It keeps the job open until it is finished, taken back or released."""

    __slots__ = ("_opened", "_sending", "call")

    def __init__(self, opened: OpenJob, sending: Sending, call: Call) -> None:
        self._opened = opened.__enter__()
        self._sending = sending
        # As it is to be sent.
        self.call = call

    @classmethod
    def begin(cls, jobs: Jobs, call: Call, target: Target, caller: Caller) -> JobRecord | None:
        """Store a new call as sent. Returns None if the job has anything to wait for, to decide or to refuse."""
        assert call.options.run
        runner = jobs.runner_now(call.options.run, caller)
        if runner is None or runner.approved:
            return None
        opened = runner.opened
        try:
            sending = runner.run.start_if_new(as_incoming_call(call, target, runner, caller))
            if sending is None:
                return None
            opened.job.note_labels(target.tool.labels)
            arguments = sending.begin()
        except McpError:
            # The pipeline meets the same error, and tells the caller.
            return None
        return cls(opened, sending, msgspec.structs.replace(call, arguments=arguments, in_job=(opened, sending)))

    def when_on_disk(self) -> asyncio.Future[None]:
        """Return a future that is done once the record would survive a power cut. Ask right after `begin`."""
        return self._opened.commits.when_committed(durably=True)

    @property
    def can_finish(self) -> bool:
        """Whether a result can be stored now. During a checkpoint, that would block the loop."""
        return self._opened.commits.checkpoint is None

    def finish(self, reply: Reply, context: Context, answer: Callable[[Reply], None]) -> None:
        """Store a plain success, and pass it to `answer` once that is committed."""
        opened, sending = self._opened, self._sending
        reply = Reply(reply.raw, reply.outline, reply.outcome, Memory(sending.call_id or 0))

        def conclude(problem: BaseException | None) -> None:
            if problem:
                warn_of_unstored_result(problem, context, opened)
            opened.ended(sending.call_id)
            self.release()
            answer(reply)

        try:
            sending.end_with_result(reply.outcome, reply.raw, None, received=not context.caller.done)
        except McpConfigError as problem:
            conclude(problem)
        else:
            opened.commits.when_committed(durably=False).add_done_callback(lambda done: conclude(done.exception()))

    def take_back(self) -> None:
        """Store the call as not sent. If it then goes through the pipeline, it takes this same place in the job."""
        with contextlib.suppress(McpConfigError):
            self._sending.end_with_error(NOT_SENT, failure(McpError("It was not sent.", server=self.call.server)), None)
        self._opened.ended(self._sending.call_id)
        self.release()

    def release(self) -> None:
        """Stop keeping the job open."""
        self._opened.__exit__()
