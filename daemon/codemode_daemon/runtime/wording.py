"""Builds an error's final message, and its form on the wire, as it is sent to a client."""

import copy
from typing import TypeVar

from codemode.delivery.outcome import carried_by
from codemode.errors import MAY_HAVE_RUN, McpConnectionError, McpError
from codemode.wire.failures import Failure
from codemode_daemon.runtime.masking import mask, mask_values

E = TypeVar("E", bound=McpError)
_OPAQUE_IN_A_BLOCK = ("type", "mimeType", "data")


def with_advice(error: E, advice: str | None) -> E:
    """Return a copy of `error` with `advice` as a further line. Several callers may be sharing the original."""
    advised = copy.copy(error)
    advised.__notes__ = [*getattr(error, "__notes__", ()), *filter(None, [advice])]
    return advised


def words(error: McpError, server: str | None = None, *, tries: int = 1) -> str:
    """Return an error's whole message, masked. `tries` counts the times that the call may have reached its tool."""
    text = error.args[0]
    if error.outcome_unknown:
        repeated = f"The call was tried {'twice' if tries == 2 else f'{tries} times'}, since a repeat does no harm."
        # A server's own words end where they end.
        outcome = carried_by(error)
        text += ("\n" if outcome and outcome.answered else " ") + (MAY_HAVE_RUN if tries < 2 else repeated)
    if isinstance(error, McpConnectionError) and error.stderr:
        text += f" Its last words:\n{error.stderr}"
    return mask("\n".join([text, *getattr(error, "__notes__", ())]), server or error.server)


def failure(error: McpError, *, tries: int = 1) -> Failure:
    """Convert an error to its wire form, with secrets masked. Its server, its tool and its questions stay unmasked."""
    sent = Failure.of(error, words(error, tries=tries))
    for name in sent.fields.keys() & {"structured_content", "stderr"}:
        sent.fields[name] = mask_values(sent.fields[name], error.server)
    for block in sent.fields.get("content", ()):
        block.update(
            {key: mask_values(value, error.server) for key, value in block.items() if key not in _OPAQUE_IN_A_BLOCK}
        )
    return sent


def fault(cause: BaseException) -> McpError:
    """Make the McpError for an unexpected exception, or for a cancellation by shutdown."""
    if not isinstance(cause, Exception):
        return McpConnectionError("The call was ended, because its server or the daemon was stopped.")
    message = f"The daemon failed ({type(cause).__name__}). See `codemode daemon logs`, and please report it."
    return McpError(message)
