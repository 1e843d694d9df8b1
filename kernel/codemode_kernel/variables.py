"""The kernel's end of `repl.set` and `repl.get`."""

from typing import Any

from codemode.base.names import suggestion
from codemode.errors import McpNotFoundError
from codemode.wire import transfer


def answer(shell: Any, comm: Any, message: dict[str, Any]) -> None:
    """Handle a comm that the host has opened, and close it with the result."""
    name, buffers, problem = message["content"]["data"].get("get"), [], None
    try:
        if name is None:
            shell.user_ns.update(transfer.unpack(message["buffers"]))
        elif name in shell.user_ns:
            buffers = transfer.pack({name: shell.user_ns[name]})
        else:
            hidden = shell.user_ns_hidden
            known = [variable for variable in shell.user_ns if not variable.startswith("_") and variable not in hidden]
            raise McpNotFoundError(f"The kernel has no variable `{name}`.{suggestion(name, known)}")
    except Exception as error:
        problem = {"missing": isinstance(error, McpNotFoundError), "message": str(error) or type(error).__name__}
    comm.close({"problem": problem}, buffers=buffers)
