"""`agent.notebook`: how an agent's cell reaches what the person shares."""

from __future__ import annotations

import builtins
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from codemode.client.session import Session
from codemode.client.sync import Mirrored
from codemode.errors import McpArgumentError, McpConnectionError, McpPermissionError
from codemode.wire import people
from codemode.wire.errands import EXCHANGE_VARIABLE, SharedVariable

if TYPE_CHECKING:
    from codemode.client.sharing.share import Share


class Notebook(Mirrored):
    """The variables that the user's notebook shares, for the cells of `codemode serve --notebook`.

    Values are copies: JSON values, bytes and DataFrames. In the notebook that shares, it reaches the same variables,
    so an agent's cells can be run there.
    """

    def __init__(self, session: Session) -> None:
        self._session = session

    async def list(self) -> builtins.list[SharedVariable]:
        """Return what is shared now, each with its `name`, `type` and `summary`."""
        own = self._own_shares()
        if own:
            return [variable for share in own for variable in share.offer.listing()]
        return await self._session.request(people.ListShared())

    async def get(self, name: str) -> Any:
        """Return a whole copy of a shared variable, as it is now."""
        from codemode.wire import transfer, transfer_files

        if not isinstance(name, str):
            raise McpArgumentError('`get` takes the name of a variable, as in `await agent.notebook.get("orders")`.')
        own = self._own_shares()
        if own:
            holder = next((share for share in own if share.offer.listing(name)), own[0])
            return transfer.copied(holder.offer.parts_of(name))[name]
        path = Path(await self._session.request(people.GetShared(name)))
        try:
            return transfer_files.read_trusted(path)[name]
        finally:
            path.unlink(missing_ok=True)

    async def put(self, /, **values: Any) -> None:
        """Hand values to the user, who finds each as `shared[name]`. No variable of theirs is replaced."""
        from codemode.wire import transfer, transfer_files

        if not values:
            raise McpArgumentError("`put` takes values by name, as in `await agent.notebook.put(summary=frame)`.")
        own = self._own_shares()
        if own:
            own[0].take(transfer.copied(transfer.parts_of(values)))
            return
        if EXCHANGE_VARIABLE not in os.environ:
            raise McpPermissionError("`agent.notebook` is only for the cells of `codemode serve --notebook`.")
        path = Path(os.environ[EXCHANGE_VARIABLE], os.urandom(16).hex())
        try:
            try:
                transfer_files.write(transfer.parts_of(values), path)
            except OSError as error:
                raise McpConnectionError(f"Nothing was put: {error.strerror}. Put less at a time.") from None
            await self._session.request(people.PutShared(path.name))
        finally:
            path.unlink(missing_ok=True)

    def _own_shares(self) -> builtins.list[Share]:
        """Return the open shares of this same Agent, the latest first.

        A process that has never shared has not loaded the module.
        """
        sharing = sys.modules.get("codemode.client.sharing.share")
        return [share for share in reversed(sharing.OPEN) if share.owner is self._session] if sharing else []

    def __repr__(self) -> str:
        return "<the user's notebook: start with `await agent.notebook.list()`>"
