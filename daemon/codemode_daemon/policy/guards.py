"""Guards: rules that depend on what a client has already done."""

import time
from collections.abc import Sequence

import msgspec

from codemode.config.models import Guard
from codemode_daemon.policy.offers import Offer
from codemode_daemon.store import Store

_KEEP_S = 30 * 24 * 3600


class _Saved(msgspec.Struct):
    # Stored before a call is sent, so that a daemon killed in mid-call errs towards "has received".
    may_have_received: set[str] = set()
    counts: dict[str, int] = {}
    time: float = 0


class GuardState:
    """Stored under the client's id, so that neither a new connection nor a new daemon clears it."""

    def __init__(self, store: Store, client_id: str) -> None:
        self._store = store
        self._id = client_id
        self._saved = store.get("guards", client_id, _Saved) or _Saved()
        self.received = set(self._saved.may_have_received)

    @staticmethod
    def prune(store: Store) -> None:
        for client_id in store.names("guards"):
            saved = store.get("guards", client_id, _Saved)
            if saved is None or saved.time < time.time() - _KEEP_S:
                store.put("guards", client_id, None)

    def triggered(self, offer: Offer, passed: Sequence[Guard]) -> Guard | None:
        """The guard that stops this call; one that denies goes before one that asks."""
        asking = None
        counts = self._saved.counts
        for guard, counter in offer.guards:
            if guard.after is not None and guard.after not in self.received:
                continue
            if guard.max_calls is not None and (counts.get(counter, 0) < guard.max_calls or guard in passed):
                continue
            if guard.action == "deny":
                return guard
            asking = asking or guard
        return asking

    def count(self, offer: Offer, step: int) -> None:
        """Call this with no `await` after `triggered`: that is what keeps counts exact under `gather`."""
        counts = self._saved.counts
        for counter in offer.counters:
            counts[counter] = counts.get(counter, 0) + step
        if offer.counters:
            self._save()

    async def expect(self, labels: list[str]) -> None:
        if not self._saved.may_have_received.issuperset(labels):
            self._saved.may_have_received.update(labels)
            self._save()
            await self._store.flush()

    def _save(self) -> None:
        self._saved.time = time.time()
        self._store.put("guards", self._id, self._saved)


def explain(guard: Guard) -> str:
    if guard.message:
        return guard.message
    subject = " and ".join(
        [f"match `{guard.tool}`"] * bool(guard.tool) + [f"are labelled `{guard.label}`"] * bool(guard.label)
    )
    after = f" after anything labelled `{guard.after}` was received" if guard.after else ""
    beyond = f" beyond the first {guard.max_calls}" if guard.max_calls is not None else ""
    verdict = "are denied" if guard.action == "deny" else "need approval"
    return f"Calls{f' that {subject}' if subject else ''} {verdict}{beyond}{after}."
