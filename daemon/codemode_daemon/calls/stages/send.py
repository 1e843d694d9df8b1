"""Sends one round of a call, and records what its ending proves. Nothing else writes a call's delivery."""

import asyncio

import msgspec

from codemode.delivery.decide import Delivery
from codemode.errors import McpConnectionError, McpError
from codemode_daemon.calls import replies, tasks
from codemode_daemon.calls.journal import Journal, Status
from codemode_daemon.calls.open_request import OpenRequest
from codemode_daemon.calls.parked import GaveUpError, ParkedCalls
from codemode_daemon.calls.replies import Outline, Reply
from codemode_daemon.calls.stage import TOOL_CALL, Call, Context, Next, Target
from codemode_daemon.transports.channel import Headers, Params, RpcError, UndeliveredError
from codemode_daemon.transports.connection import LISTINGS, Connection
from codemode_daemon.transports.subscriptions import SUBSCRIBE

_HEADER_MISMATCH = -32020
_MAX_UNDELIVERED = 3


class Send:
    """The last stage: it hands the call to the server's connection."""

    def __init__(self, journal: Journal, parked: ParkedCalls) -> None:
        self._journal = journal
        self._parked = parked

    async def __call__(self, send: Next, call: Call, context: Context, /) -> Reply:
        """Send one round, and repeat it only where that is safe.

        That is when it was never delivered, once when a read's connection was lost, and once when its headers were
        stale.
        """
        if call.method in LISTINGS:
            return await _list(call, context)
        if call.method == SUBSCRIBE:
            return await _subscribe(call, context)
        target, undelivered, repeated, relisted = context.target, 0, False, False
        context.caller.client.used.setdefault(call.server, set()).add(target.tool.shown.name)
        while True:
            connection = context.started.connection if context.started else await _connection_for_next_round(context)
            headers = _parameter_headers(call, target) if connection.uses_headers and call.method == TOOL_CALL else None
            if not context.started:
                connection.begin_call()
            try:
                return await self._send_on(connection, call, context, headers)
            except UndeliveredError:
                undelivered += 1
                if undelivered > _MAX_UNDELIVERED:
                    raise
            except McpConnectionError as error:
                # The setting must have held from the start until now.
                harmless = call.method != TOOL_CALL or (
                    target.entry.effect == "read_only" and target.server.is_read_only
                )
                if repeated or not (error.outcome_unknown and harmless):
                    raise
                repeated = True
                context.tries.may_have_run += 1
            except RpcError as error:
                if error.code != _HEADER_MISMATCH or relisted or headers is None:
                    raise
                relisted = True
                await context.caller.client.access.relist(target.server, context.caller.environ)
                # A tool may pass on this code from elsewhere. Only headers that were out of date show it unread.
                if _parameter_headers(call, target) == headers:
                    raise
            finally:
                connection.end_call()

    async def _send_on(self, connection: Connection, call: Call, context: Context, headers: Headers | None) -> Reply:
        """Send the request on one connection and read its result, following a task if the server makes one.

        Meanwhile it keeps the attempt's `delivery` up to date: not sent, may have run, or answered.
        """
        name, before = context.target.tool.name, context.attempt.delivery
        started, context.started = context.started, None
        request = started if isinstance(started, OpenRequest) else OpenRequest(self._parked, connection, call, context)
        as_task = not started and call.method == TOOL_CALL and needs_task(context.target, connection)
        if before is Delivery.NOT_SENT:
            self._journal.update(context.entry, Status.UNKNOWN)
        had_left, context.tries.has_left = context.tries.has_left, True
        context.attempt.delivery, context.attempt.connection = Delivery.MAY_HAVE_RUN, connection
        try:
            try:
                if not started:
                    request.start(call.method, params_of(call) | {"task": {}} if as_task else params_of(call), headers)
                raw = await request.result()
            except McpError as error:
                if _proved_by(error) is Delivery.NOT_SENT:
                    context.attempt.delivery, context.tries.has_left = before, had_left
                    # An HTTP error may quote the server.
                    if context.on_server_output and not isinstance(error, UndeliveredError):
                        context.on_server_output()
                raise
            reply = replies.read(name, raw)
            if reply.outline.result_type == "task" or (as_task and reply.outline.task):
                reply = replies.read(name, await tasks.follow(request, raw))
        except RpcError as error:
            if _proved_by(error) is Delivery.ANSWERED:
                context.attempt.delivery = Delivery.ANSWERED
                if request.answered_too_late:
                    raise GaveUpError from None
            raise
        connection.has_served = True
        # A round that asks nothing has work under way.
        if reply.outline.result_type != "input_required" or reply.outline.input_requests:
            context.attempt.delivery = Delivery.ANSWERED
        if request.answered_too_late:
            if reply.outline.is_error:
                raise GaveUpError
            # Starting afresh would do the work twice.
            context.notice(f"{name} stopped waiting, and finished without your answer. This is its result.")
        return reply


async def _connection_for_next_round(context: Context) -> Connection:
    """Connect if need be, and wait until the rate limit lets one more request leave."""
    server = context.target.server
    while True:
        connection = server.connection
        if not connection:
            context.clock.pause()
            connection = await server.connect(context.caller.environ)
        wait_s = server.pace.count_request()
        if not wait_s:
            return connection
        context.clock.pause()
        await asyncio.sleep(wait_s)


def needs_task(target: Target, connection: Connection) -> bool:
    """Return whether a legacy server runs this tool only as a task."""
    snapshot = target.server.catalog.snapshot
    return bool(not connection.modern and snapshot and target.tool.real.name in snapshot.needs_task)


def _proved_by(error: McpError) -> Delivery:
    """Return what the error that ended a request proves about its delivery."""
    if error.outcome_unknown:
        return Delivery.MAY_HAVE_RUN
    return Delivery.ANSWERED if isinstance(error, RpcError) else Delivery.NOT_SENT


async def _list(call: Call, context: Context) -> Reply:
    """Fetch every page of a listing, as one JSON list."""
    if context.on_server_output:
        context.on_server_output()
    items = await context.target.server.read(
        context.caller.environ, lambda connection: connection.list_all(call.method)
    )
    context.attempt.delivery, context.tries.has_left = Delivery.ANSWERED, True
    return Reply(msgspec.Raw(msgspec.json.encode(items)), Outline())


async def _subscribe(call: Call, context: Context) -> Reply:
    """Subscribe to a resource's changes, and return an empty reply once the server has agreed."""
    if context.on_server_output:
        context.on_server_output()
    context.clock.start()
    uri = call.arguments["uri"]
    await context.target.server.read(context.caller.environ, lambda connection: connection.subscriptions.open(uri))
    context.attempt.delivery, context.tries.has_left = Delivery.ANSWERED, True
    return Reply(msgspec.Raw(b"{}"), Outline())


def params_of(call: Call) -> Params:
    """Build the JSON-RPC params of a call, with its `_meta` and what a later round adds."""
    params = {"name": call.tool, "arguments": call.arguments} if call.method == TOOL_CALL else call.arguments
    params = params | {"_meta": call.meta} if call.meta else params
    return params | call.continuation if call.continuation else params


def _parameter_headers(call: Call, target: Target) -> Headers:
    """Return the HTTP headers in which the tool's schema wants some arguments repeated."""
    from mcp.shared.inbound import mcp_param_headers, x_mcp_header_map

    tool = next((listed for listed in target.server.catalog.tools or () if listed.name == call.tool), target.tool.real)
    return mcp_param_headers(x_mcp_header_map(tool.input_schema), call.arguments)
