"""Guards: rules that depend on what a client has already done."""

import asyncio
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

import msgspec

from codemode.config.models import Guard
from codemode.errors import McpPermissionError
from codemode_daemon.policy.effects import has_hints, says_destructive
from codemode_daemon.policy.exposure import ExposedTool
from codemode_daemon.runtime.store import Store

_KEEP_S = 30 * 24 * 3600
NOTEBOOK_GUARD = Guard(may="write", action="ask", message="An agent beside a notebook needs approval to write.")


class _Saved(msgspec.Struct):
    # Stored before a call is sent, so that a daemon killed in mid-call errs towards "has received".
    may_have_received: set[str] = set()
    counts: dict[str, int] = {}
    time: float = 0


class GuardState:
    """The labels that a client has received, and its counts of calls.

    They are stored under the client's id, so that neither a new connection nor a new daemon clears them.
    """

    def __init__(self, store: Store, client_id: str) -> None:
        self._store = store
        self._id = client_id
        self._saved = store.get("guards", client_id, _Saved) or _Saved()
        self.received = set(self._saved.may_have_received)
        self._on_disk = set(self.received)
        self._turn = asyncio.Lock()
        self._waiting = 0

    @staticmethod
    def prune(store: Store) -> None:
        """Delete the state of clients that have not been seen for 30 days."""
        for client_id in store.names("guards"):
            saved = store.get("guards", client_id, _Saved)
            if saved is None or saved.time < time.time() - _KEEP_S:
                store.put("guards", client_id, None)

    def triggered(self, exposed: ExposedTool, passed: Sequence[Guard]) -> Guard | None:
        """Return the guard that stops this call; one that denies goes first, then one that asks the operator."""
        return _triggered(exposed, passed, self.received, self._saved.counts)

    def foresee(self, tools: Iterable[ExposedTool]) -> Iterator[Guard | None]:
        """Yield the guard that each call would trigger, or None, as if the calls before it had run."""
        received, counts = set(self.received), Counter(self._saved.counts)
        for exposed in tools:
            yield _triggered(exposed, (), received, counts)
            received.update(exposed.labels)
            counts.update(exposed.counters)

    def count(self, exposed: ExposedTool, step: int) -> None:
        """Call this with no `await` after `triggered`: that is what keeps counts exact under `gather`."""
        counts = self._saved.counts
        for counter in exposed.counters:
            counts[counter] = counts.get(counter, 0) + step
        if exposed.counters:
            self._save()

    async def record(self, exposed: ExposedTool) -> None:
        """Write a call's labels and counts to disk before it is sent.

        Calls return from here in the order that they came.
        """
        if not self._waiting and self._is_recorded(exposed):
            return
        self._waiting += 1
        try:
            async with self._turn:
                if not self._is_recorded(exposed):
                    await self._write(exposed)
        finally:
            self._waiting -= 1

    async def receive(self, labels: Sequence[str]) -> None:
        """Add labels that come with something other than a call, such as a skill, and write them to disk."""
        self.received.update(labels)
        if not self._on_disk.issuperset(labels):
            self._saved.may_have_received.update(labels)
            self._save()
            if not await self._store.flush():
                raise McpPermissionError(
                    f"This was refused, because {self._store.path} cannot be written, and guards would forget its "
                    "labels when the daemon restarts. Free some space, or see `codemode daemon logs`."
                )
            self._on_disk.update(labels)

    def _is_recorded(self, exposed: ExposedTool) -> bool:
        return self._on_disk.issuperset(exposed.labels) and (self._store.keeps_writes or not exposed.counters)

    async def _write(self, exposed: ExposedTool) -> None:
        """Write the tool's labels to disk. If that fails, refuse the call, provided that a guard depends on them."""
        self._saved.may_have_received.update(exposed.labels)
        self._save()
        if await self._store.flush():
            self._on_disk.update(exposed.labels)
        elif exposed.counters or exposed.watched_labels - self._on_disk:
            raise McpPermissionError(
                f"{exposed.name} was refused, because {self._store.path} cannot be written, and a "
                "guard would forget the call when the daemon restarts. Free some space, or see `codemode daemon logs`."
            )

    def _save(self) -> None:
        self._saved.time = time.time()
        self._store.put("guards", self._id, self._saved)


def _triggered(
    exposed: ExposedTool, passed: Sequence[Guard], received: set[str], counts: dict[str, int]
) -> Guard | None:
    """Return the guard that stops a call, or None: one that denies, else one that asks the operator, else one that
    asks.
    """
    asking = None
    for guard, counter in exposed.guards:
        if guard.after is not None and guard.after not in received:
            continue
        if guard.max_calls is not None and (counts.get(counter, 0) < guard.max_calls or guard in passed):
            continue
        if guard.action == "deny":
            return guard
        if asking is None or (guard.approver == "operator" and asking.approver != "operator"):
            asking = guard
    return asking


def denial(guard: Guard, exposed: ExposedTool) -> McpPermissionError:
    return McpPermissionError(f"{exposed.name} was refused by a guard: {explain(guard, exposed)}")


def explain(guard: Guard, exposed: ExposedTool) -> str:
    return (guard.message or _rule(guard)) + _by_default(guard, exposed)


def _rule(guard: Guard) -> str:
    """Describe a guard in a sentence, for one that has no message of its own."""
    conditions = {f"match `{guard.tool}`": guard.tool, f"are labelled `{guard.label}`": guard.label}
    subject = " and ".join(words for words, given in (conditions | {f"may {guard.may}": guard.may}).items() if given)
    after = f" after anything labelled `{guard.after}` was received" if guard.after else ""
    beyond = f" beyond the first {guard.max_calls}" if guard.max_calls is not None else ""
    verdict = "are denied" if guard.action == "deny" else "need approval"
    return f"Calls{f' that {subject}' if subject else ''} {verdict}{beyond}{after}."


def _by_default(guard: Guard, exposed: ExposedTool) -> str:
    """Return why the guard applies, where that rests on what the tool does not say."""
    tool = exposed.real
    if says_destructive(tool) or not (guard.may or (guard.label == "destructive" and has_hints(tool))):
        return ""
    missing = "`readOnlyHint: true`" if guard.may == "write" else "`readOnlyHint: true` or `destructiveHint: false`"
    # The built-in guard is in no config, so nobody can narrow it.
    narrow = "" if guard == NOTEBOOK_GUARD else " Or narrow the guard, with `tool`."
    return (
        f"\nBy the protocol's default `{tool.name}` may {guard.may or 'destroy'}, since it does not say {missing}. "
        f"If it only reads, list it in `tools.readOnly` of `{exposed.server}`.{narrow}"
    )
