"""Turns the caller's spellings into a server, a tool and final arguments, within its filters, profile and pins."""

import time
from functools import partial

from codemode.base.limits import MAX_DEPTH, too_deep
from codemode.config.models import ServerEntry
from codemode.delivery.outcome import UNKNOWN
from codemode.errors import McpArgumentError, McpConnectionError, McpError, McpNotFoundError, McpPermissionError
from codemode.jobs.calls import bind_for_job
from codemode_daemon.calls.replies import Reply
from codemode_daemon.calls.stage import TOOL_CALL, Call, Context, Next, Target
from codemode_daemon.calls.stages.retry import outcome_to_retry, wait_for_next_try
from codemode_daemon.clients.client import Caller
from codemode_daemon.policy.access import Access
from codemode_daemon.servers.server import Server


async def resolve(send: Next, call: Call, context: Context, /) -> Reply:
    """Resolve the call, and send on the final one. It is resolved again if a later stage waits.

    A write that may have run under a daemon that has gone is refused, unless a repeat is harmless.
    """
    if call.options.retries:
        context.resolved, context.target = await _locate_with_retries(call, context)
    elif not context.started:
        context.resolved, context.target = await locate(call, context.caller)
    final, entry, tool = context.resolved, context.entry, context.target.tool
    entry.server, entry.tool = final.server, tool.shown.name
    entry.argument_names = [*tool.unbound(final.arguments)]
    if call.options.is_repeat and context.target.writes:
        context.attempt.earlier = UNKNOWN
        if not context.target.is_harmless:
            raise McpConnectionError(f"The daemon went away during {tool.name}.")
    context.checks.append(partial(_require_unchanged, call, context))
    return await send(final, context)


async def _locate_with_retries(call: Call, context: Context) -> tuple[Call, Target]:
    """Locate the call, trying again while its server cannot be reached and `retries` allow."""
    while True:
        try:
            return await locate(call, context.caller)
        except McpError as error:
            outcome = outcome_to_retry(error) if context.tries.retries_used < call.options.retries else None
            if not outcome:
                raise
            await wait_for_next_try(outcome, context)


async def _require_unchanged(call: Call, context: Context) -> None:
    """Resolve the call again after a wait, and raise if its server or final form has changed."""
    again, target = await locate(call, context.caller)
    if again != context.resolved or target.server is not context.target.server:
        name = context.target.tool.name
        raise McpPermissionError(f"{name} changed while the call waited, and did not run. Call it again.")
    context.target = target


async def locate(call: Call, caller: Caller) -> tuple[Call, Target]:
    """Return the call as it is to be sent, and its target. The server is listed first, if that is needed."""
    access = caller.client.access
    server = access.use(call.server, caller.environ)
    entry = server.usable_entry()
    if too_deep(call.arguments) or too_deep(call.positional):
        raise McpArgumentError(f"The arguments nest more than {MAX_DEPTH} deep: flatten them. Nothing was sent.")
    if call.method != TOOL_CALL:
        target = Target(server, access.feature(server, call.method), entry)
        return Call(server.name, call.method, call.method, call.arguments, call.options), target
    if _can_use_stored_listing(server, entry):
        try:
            return _bind(access, server, call)
        except (McpNotFoundError, McpArgumentError):
            pass
    await access.relist(server, caller.environ, since=time.monotonic() if entry.pin or server.connection else 0)
    if entry.pin:
        await access.unseal_pins(server, caller.environ)
    final, target = _bind(access, server, call)
    if entry.pin:
        access.check_pin(server, target.tool)
    return final, target


def target_at_once(call: Call, caller: Caller) -> Target | None:
    """Find the target of a tool's call without waiting. Returns None where `locate` would list the server, or raise."""
    access = caller.client.access
    try:
        server = access.use(call.server, caller.environ)
        if not _can_use_stored_listing(server, server.usable_entry()):
            return None
        return Target.of_tool(server, access.tool(server, call.tool), call.options)
    except Exception:
        return None


def bound_at_once(call: Call, target: Target) -> Call | None:
    """Return a tool's call as it is to be sent, or None where `locate` would refuse its arguments."""
    try:
        return None if too_deep(call.arguments) or too_deep(call.positional) else bound(call, target)
    except Exception:
        return None


def _can_use_stored_listing(server: Server, entry: ServerEntry) -> bool:
    """Return whether the stored listing is current, and the server is not pinned."""
    # A pin is worth nothing against a listing that the server has since changed without a word.
    return not entry.pin and server.connection is not None and server.catalog.is_current(server.connection)


def _bind(access: Access, server: Server, call: Call) -> tuple[Call, Target]:
    target = Target.of_tool(server, access.tool(server, call.tool), call.options)
    return bound(call, target), target


def bound(call: Call, target: Target) -> Call:
    """Return the call with real names and final arguments, but without an idempotency key that its job will add."""
    tool, options = target.tool, call.options
    parameter = target.contract.idempotency_key if (options.run or options.planning) and target.writes else None
    if parameter:
        bind = partial(tool.arguments, check=options.check)
        arguments = bind_for_job(bind, tool.parameters, call.positional, call.arguments, parameter, tool.name)
    else:
        arguments = tool.arguments(call.positional, call.arguments, options.check)
    return Call(target.server.name, tool.real.name, TOOL_CALL, arguments, options)
