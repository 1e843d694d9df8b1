"""What `agent.share` gives."""

from __future__ import annotations

import weakref
from collections.abc import Iterator, KeysView, Mapping, Sequence
from typing import Any, Self

from codemode.base.text import Page
from codemode.client.session import Session
from codemode.client.sharing.offer import Offer
from codemode.client.sharing.script import script_of
from codemode.client.sharing.share import Share
from codemode.display import front_end
from codemode.wire.errands import AgentCell

# An Agent's latest share lasts until it is stopped. An earlier one also ends once no variable holds it, so running
# a cell again with fewer names takes the others back.
_LATEST: weakref.WeakKeyDictionary[Session, Shared] = weakref.WeakKeyDictionary()
# The Agent and the cell that made each share of a notebook.
_ORIGINS: weakref.WeakKeyDictionary[Shared, tuple[Session, str | None]] = weakref.WeakKeyDictionary()


class Shared:
    """Variables on offer to the agents of `codemode serve --notebook`.

    shared["name"]   what an agent has put under that name
    shared.cells     what the agents ran
    shared.code()    the cells that worked, as one script
    shared.stop()    ends it
    """

    def __init__(self, owner: Session, names: Sequence[str], namespace: Mapping[str, Any] | None) -> None:
        self._share = Share(owner, Offer(names, namespace))
        weakref.finalize(self, self._share.stop).atexit = False
        _LATEST[owner] = self
        if front_end.kernel():
            this_cell = front_end.running_cell()
            earlier = [other for other, (maker, cell) in _ORIGINS.items() if maker is owner and cell != this_cell]
            _ORIGINS[self] = owner, this_cell
            _stop_after_cell_unless_named(earlier)
            self._share.control.display()

    @property
    def cells(self) -> list[AgentCell]:
        """What the agents have run since sharing began, in order."""
        return list(self._share.cells.values())

    def code(self) -> str:
        """Return the cells that worked, as one script with top-level `await`. Comments mark those that wrote."""
        return Page(script_of(self.cells))

    def stop(self) -> None:
        """End the offer. What was put, and the cells, stay here."""
        self._share.stop()

    def keys(self) -> KeysView[str]:
        """Return the names that agents have put."""
        return dict(self._share.results).keys()

    def __getitem__(self, name: str) -> Any:
        if name not in self._share.results:
            raise KeyError(f"No agent has put {name!r}. There is: {', '.join(self) or 'nothing yet'}")
        return self._share.results[name]

    def __contains__(self, name: object) -> bool:
        return name in self._share.results

    def __iter__(self) -> Iterator[str]:
        return iter(self.keys())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def _ipython_key_completions_(self) -> list[str]:
        return list(self)

    def _ipython_display_(self) -> None:
        self._share.control.display()

    def __repr__(self) -> str:
        return self._share.control.text


def _stop_after_cell_unless_named(shares: list[Shared]) -> None:
    """Once this cell ends, stop those of `shares` that no variable names.

    `Out` would keep them from being collected.
    """
    shell = front_end.shell()

    def stop_unnamed(result: object) -> None:
        shell.events.unregister("post_run_cell", stop_unnamed)
        named = {id(value) for name, value in list(shell.user_ns.items()) if name not in shell.user_ns_hidden}
        for share in shares:
            if id(share) not in named:
                share.stop()

    if shares:
        shell.events.register("post_run_cell", stop_unnamed)
