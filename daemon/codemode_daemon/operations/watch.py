"""Waiting for a resource to change. Its contents are then read as any others are."""

from codemode.wire import operations as ops
from codemode_daemon.calls.pipeline import Pipeline
from codemode_daemon.calls.stage import Call
from codemode_daemon.calls.stages.resolve import locate
from codemode_daemon.clients.client import Caller
from codemode_daemon.operations.table import handles
from codemode_daemon.policy.identity import Role
from codemode_daemon.transports.subscriptions import SUBSCRIBE


class WatchOperations:
    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline

    @handles(ops.AwaitChange, Role.SANDBOX)
    async def await_change(self, op: ops.AwaitChange, caller: Caller) -> ops.ChangeMark:
        """Wait until a resource has changed since the caller's mark, and return the new mark.

        If the mark is not from the current subscription, subscribe, and return at once.
        """
        call = Call(op.server, SUBSCRIBE, SUBSCRIBE, {"uri": op.uri})
        server = (await locate(call, caller))[1].server
        connection = server.connection
        feed = connection.subscriptions.feeds.get(op.uri) if connection else None
        if connection and feed and feed.id == op.seen.feed:
            # In use, so not stopped for being idle.
            with connection:
                await connection.subscriptions.wait(feed, op.seen.changes)
            return ops.ChangeMark(feed.id, feed.changes)
        # Only a caller that has passed the guards learns a feed's id.
        await self._pipeline.run(call, caller)
        feed = server.connection.subscriptions.feeds.get(op.uri) if server.connection else None
        return ops.ChangeMark(feed.id, feed.changes) if feed else ops.ChangeMark()
