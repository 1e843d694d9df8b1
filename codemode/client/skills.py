"""`agent.skills`: working code, kept for later conversations."""

from __future__ import annotations

import builtins
import inspect
import linecache
from collections.abc import Callable
from typing import Any

from codemode.client.session import Session
from codemode.client.sync import BLOCKING, Mirrored, run_elsewhere
from codemode.errors import McpArgumentError
from codemode.values import Skill
from codemode.wire import operations as ops


class Skills(Mirrored):
    """Saved functions. Each is called as it was written, with `await` if it is async.

        async def top_customers(count: int = 5): ...

        await agent.skills.save(top_customers)
        await agent.skills.top_customers(3)     # in any later kernel

    What an agent saves runs only in the cells of its user and profile, until a person runs `codemode skills accept`.
    """

    def __init__(self, session: Session, agent: object) -> None:
        self._session = session
        self._agent = agent

    async def save(self, function: Callable[..., Any]) -> Skill:
        """Keep `function` under its name, with its imports. One that uses the kernel's variables is refused."""
        from codemode.client.skill_source import standalone_source

        return await self._session.request(ops.SaveSkill(standalone_source(function)))

    async def list(self) -> builtins.list[str]:
        """Return the names of the skills that can be called from here."""
        return await self._session.request(ops.NameSkills())

    def __getattr__(self, name: str) -> SavedFunction:
        # IPython calls `getdoc` on whatever has it.
        if name.startswith("_") or name == "getdoc":
            raise AttributeError(name)
        return SavedFunction(self._session, self._agent, name)

    def __repr__(self) -> str:
        return "<saved functions: see `await agent.skills.list()`>"


class SavedFunction(Mirrored):
    """A skill. It is fetched for each call, so that one which has been removed or replaced is not run."""

    def __init__(self, session: Session, agent: object, name: str) -> None:
        self._session = session
        self._agent = agent
        self.__name__ = name

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Load the skill's source from the daemon, and run it in this process."""
        source, file = self._session.request_blocking(ops.LoadSkill(self.__name__)), f"<skill {self.__name__}>"
        linecache.cache[file] = len(source), None, source.splitlines(keepends=True), file
        namespace: dict[str, Any] = {"__name__": f"skills.{self.__name__}"}
        exec(compile(source, file, "exec", dont_inherit=True), namespace)
        # Its calls are those of the Agent that it was reached through, under that one's profile.
        namespace["agent"] = self._agent
        result = namespace[self.__name__](*args, **kwargs)
        return run_elsewhere(result) if BLOCKING.get() and inspect.isawaitable(result) else result

    def __await__(self) -> Any:
        raise McpArgumentError(f"Call the skill: `await agent.skills.{self.__name__}(...)`.")

    def __repr__(self) -> str:
        return f"<skill {self.__name__}>"
