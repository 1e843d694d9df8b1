"""Gives each call its entry in the journal, with the same outcome that its caller is told."""

from codemode.delivery.outcome import UNKNOWN, attach
from codemode.errors import McpConnectionError, McpInputRequiredError, McpPermissionError
from codemode_daemon.calls.journal import Journal, Status, status_of
from codemode_daemon.calls.replies import Reply
from codemode_daemon.calls.stage import Call, Context, Next


class WriteJournal:
    """The stage that begins a call's journal entry, and ends it with the call's outcome."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal

    async def __call__(self, send: Next, call: Call, context: Context, /) -> Reply:
        """Journal the call around sending it. Raises if the client has no room for the result."""
        if not context.started:
            job = call.options.run.job if call.options.run else None
            names = list(call.arguments)
            context.entry = self._journal.begin(context.caller.client, call.server, call.tool, names, job)
        status = Status.UNKNOWN
        try:
            reply = await send(call, context)
        except McpInputRequiredError:
            status = Status.INPUT_REQUIRED
            raise
        except BaseException as error:
            status = status_of(context.attempt.conclude(error))
            if status is Status.ERROR and isinstance(error, McpPermissionError):
                status = Status.REFUSED
            raise
        else:
            if not context.caller.has_room(len(reply.raw)):
                raise result_dropped()
            status = Status.REMEMBERED if reply.is_remembered else status_of(reply.outcome)
            return reply
        finally:
            self._journal.end(context.entry, status)


def result_dropped() -> McpConnectionError:
    error = McpConnectionError(
        "The call's result was dropped: this client has left too many results unread. "
        "Gather fewer large results at once."
    )
    attach(error, UNKNOWN)
    return error
