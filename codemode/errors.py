"""Every error that codemode raises, divided by what the caller does next."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Protocol

from codemode.base.names import snake_case
from codemode.base.text import inert

if TYPE_CHECKING:
    from collections.abc import Mapping

    from codemode.values import McpInputRequest, McpInputResponse

MAY_HAVE_RUN = "The call may have run, and was not sent again: check its effect before you repeat it."


class McpError(Exception):
    """The base of all codemode errors. `server` and `tool` are None where they do not apply.

    `outcome_unknown` says that the call may have run, though the server never said how it ended.
    `retry_after_ms` is the wait that the server asked for, if it did.
    """

    def __init__(
        self, message: str, *, server: str | None = None, tool: str | None = None, outcome_unknown: bool = False
    ) -> None:
        super().__init__(message)
        self.server = server
        self.tool = tool
        self.outcome_unknown = outcome_unknown
        self.retry_after_ms: float | None = None

    def __str__(self) -> str:
        return inert(str(self.args[0]))

    if not TYPE_CHECKING:

        def __getattr__(self, name):
            try:
                return vars(self)[snake_case(name)]
            except KeyError:
                raise AttributeError(f"{type(self).__name__} has no attribute {name!r}") from None


class McpToolError(McpError):
    """The tool ran, and reported an error."""

    def __init__(
        self,
        message: str,
        *,
        server: str | None = None,
        tool: str | None = None,
        content: list[dict[str, Any]] | None = None,
        structured_content: Any = None,
    ) -> None:
        super().__init__(message, server=server, tool=tool)
        self.content = content or []
        self.structured_content = structured_content


class McpInputRequiredError(McpError):
    """The server has a question, and the call waits for the answer."""

    _resume: Continuation

    def __init__(
        self,
        message: str,
        *,
        server: str | None = None,
        tool: str | None = None,
        requests: list[McpInputRequest] | None = None,
    ) -> None:
        super().__init__(message, server=server, tool=tool)
        self.requests = requests or []

    def retry(self, answers: Mapping[str, McpInputResponse]) -> Any:
        """Continue the call with an answer for each request id. Await it, unless the call came from `agent.sync`."""
        return self._resume.retry(answers)

    def ask(self) -> Any:
        """Put the questions to the person, and finish the call. Await it, unless the call came from `agent.sync`."""
        return self._resume.ask(self)


class Continuation(Protocol):
    """The waiting call, which the client gives to a question."""

    def retry(self, answers: Mapping[str, McpInputResponse]) -> Any: ...

    def ask(self, error: McpInputRequiredError) -> Any: ...


def resume_of(error: McpInputRequiredError) -> Continuation | None:
    return getattr(error, "_resume", None)


def set_resume(error: McpInputRequiredError, resume: Continuation) -> None:
    error._resume = resume


class McpArgumentError(McpError):
    """The arguments are wrong. Nothing was sent; but an answer that comes too late has `outcome_unknown`."""


class McpNotFoundError(McpError):
    """There is no such server or tool."""


class McpConfigError(McpError):
    """The config file, or this server's entry, is wrong."""


class McpConnectionError(McpError):
    """A server, or the daemon, could not be started, reached or kept."""

    def __init__(
        self,
        message: str,
        *,
        server: str | None = None,
        tool: str | None = None,
        outcome_unknown: bool = False,
        exit_code: int | None = None,
        stderr: str = "",
    ) -> None:
        super().__init__(message, server=server, tool=tool, outcome_unknown=outcome_unknown)
        self.exit_code = exit_code
        self.stderr = stderr


class McpTimeoutError(McpError, TimeoutError):
    """The time ran out."""


class McpProtocolError(McpError):
    """The server sent a JSON-RPC error, or a reply that is not valid."""

    def __init__(
        self,
        message: str,
        *,
        server: str | None = None,
        tool: str | None = None,
        code: int | None = None,
        outcome_unknown: bool = False,
    ) -> None:
        super().__init__(message, server=server, tool=tool, outcome_unknown=outcome_unknown)
        self.code = code


class McpPagingError(McpError):
    """`pages` cannot tell how to go on, or whether it has all. `.results` has the pages so far."""


class McpAuthRequiredError(McpError):
    """The server needs a sign-in."""


class McpPermissionError(McpError):
    """A filter, profile, guard, pin or the command list refused this, or the config is not trusted."""


class McpJobError(McpConfigError):
    """A job's rerun cannot be trusted, and has stopped before its first new write. The message says how to go on."""


class McpFailureWarning(UserWarning):
    """A result counts as a failure, though its server did not mark it as an error. See `result.failure`.

    To stop at such a result: `warnings.simplefilter("error", McpFailureWarning)`.
    """


_PUBLIC: list[type[McpError]] = [McpError, *McpError.__subclasses__(), McpJobError]
ERRORS = {error.__name__: error for error in _PUBLIC}
