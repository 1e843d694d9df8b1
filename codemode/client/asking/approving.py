"""Asks the person at a notebook about a call that their own cell waits for."""

from __future__ import annotations

import asyncio
import inspect
import weakref
from collections.abc import Callable, Sequence

import msgspec

from codemode.client.asking.approval_card import ApprovalCards, Decision, as_text, calls_in, title_of
from codemode.client.asking.prompting import NoControlsError, prompt
from codemode.client.sync import BLOCKING, run_elsewhere
from codemode.display import front_end, observer
from codemode.display.controls.cards import Card, Text
from codemode.values import ApprovalRequest, OnApproval

_TYPED = {"y": True, "yes": True, "n": False, "no": False}
_TRIES = 10
_MAX_TYPED_CALLS = 200
_TURNS: weakref.WeakKeyDictionary[asyncio.AbstractEventLoop, asyncio.Lock] = weakref.WeakKeyDictionary()


def person_is_here() -> bool:
    """Return whether a person can be asked here, which is only in a notebook.

    A script leaves that to `codemode approvals`.
    """
    return front_end.kernel() is not None and observer.current.can_ask()


def turn() -> asyncio.Lock:
    """Return the lock to hold while asking, so that the person gets one request at a time."""
    if BLOCKING.get():
        return asyncio.Lock()
    return _TURNS.setdefault(asyncio.get_running_loop(), asyncio.Lock())


async def decide(request: ApprovalRequest, on_approval: OnApproval | None) -> Decision | None:
    """Ask the callback; or, without one, the person at this notebook. None leaves it to the operator."""
    try:
        if on_approval is None:
            return await _ask_person(request) if person_is_here() else None
        verdict: object = on_approval(request)
        if inspect.isawaitable(verdict):
            verdict = run_elsewhere(verdict) if BLOCKING.get() else await verdict
    except Exception as error:
        observer.current.notice(f"Asking about a call failed, so it got no yes: {error!r}")
        return Decision(False)
    # Only True: a callback that hands back the "no" that somebody typed has not said yes.
    return Decision("cell" if isinstance(verdict, str) and verdict == "cell" else verdict is True)


async def _ask_person(request: ApprovalRequest) -> Decision | None:
    """Ask with buttons, or else at a prompt. None means that no answer came."""
    cards: ApprovalCards | None = None

    def draw(answer: Callable[[Decision], None], redraw: Callable[[], None]) -> Card:
        nonlocal cards

        async def take(requests: Sequence[ApprovalRequest], decision: Decision) -> None:
            answer(decision)

        cards = cards or ApprovalCards(take, redraw)
        return cards.cards([request])[0]

    try:
        return await prompt(draw, _ending)
    except NoControlsError:
        return _ask_by_typing(request)


def in_this_cell(request: ApprovalRequest) -> ApprovalRequest:
    """Mark a request as belonging to the notebook's running cell, since the daemon knows only of agents' cells."""
    is_plan = (request.server, request.tool) == ("codemode", "plan")
    return request if is_plan else msgspec.structs.replace(request, cell=front_end.running_cell())


def _ending(decision: Decision) -> Text:
    if decision.verdict == "cell":
        return Text("allowed for the rest of the cell", "good")
    return Text("allowed", "good") if decision.verdict else Text("denied", "bad")


def _ask_by_typing(request: ApprovalRequest) -> Decision | None:
    """Ask for approval at a typed prompt. Returns None if no usable answer comes."""
    calls = calls_in(request)
    lines = [f"{call.name} {as_text(call.arguments)}" for call in calls[:_MAX_TYPED_CALLS]]
    if len(calls) > len(lines):
        lines.append(f"… and {len(calls) - len(lines):,} more, which `codemode approvals list` shows.")
    observer.current.tell("\n".join([request.reason, *lines]))
    ways = "y / n / cell, for the rest of this cell" if request.cell else "y / n"
    for _ in range(_TRIES):
        try:
            word = observer.current.ask(f"{title_of(calls)} ({ways}): ").strip().lower()
        except EOFError:
            return None
        if word in _TYPED:
            return Decision(_TYPED[word])
        if word == "cell" and request.cell:
            return Decision("cell")
    return None
