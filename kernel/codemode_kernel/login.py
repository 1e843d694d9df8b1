"""`%codemode servers login NAME`, done in the kernel, where the link can be shown and an address pasted."""

import re

from codemode.client.agent import agent, session_of
from codemode.client.asking.prompting import can_try_controls
from codemode.client.servers import SignIn, begin_sign_in
from codemode.display import observer
from codemode.errors import McpArgumentError
from codemode.system import commands
from codemode.wire.operations import StartSignIn

_MAGIC_LINE = re.compile(r"%codemode\s+(servers\s+login\s.*?)\s*")
_PROMPT = "Press Enter once signed in, or paste the address of a page that does not load: "
# Not a name in the namespace, which a cell could delete.
_LOGIN = f"__import__({__name__!r}).login.login"


def read_command(words: list[str]) -> tuple[str, bool] | None:
    """Return the server's name and whether to open a browser, if the words are a plain `servers login`."""
    rest = [word for word in words[2:] if word != "--no-browser"]
    if words[:2] != ["servers", "login"] or len(rest) != 1 or rest[0].startswith("-"):
        return None
    return rest[0], "--no-browser" not in words


def rewrite(lines: list[str]) -> list[str]:
    """Rewrite each `%codemode servers login` line as an awaited call.

    A magic blocks, so its control could not respond.
    """
    return [
        _rewritten(line) if line.startswith("%codemode") and not _is_in_a_string(lines[:place]) else line
        for place, line in enumerate(lines)
    ]


def _is_in_a_string(before: list[str]) -> bool:
    return any("".join(before).count(quotes) % 2 for quotes in ('"""', "'''"))


def _rewritten(line: str) -> str:
    """Rewrite a `%codemode servers login` line as an awaited call. Leave any other line as it is."""
    magic = _MAGIC_LINE.fullmatch(line)
    try:
        command = read_command(commands.split(magic[1], comments=True)) if magic else None
    except ValueError:
        return line
    return f"await {_LOGIN}{command!r}\n" if command else line


async def login(name: str, open_browser: bool) -> None:
    """Sign in to a server, and wait until that is done: through a control if possible, and otherwise by a prompt."""
    flow = await begin_sign_in(session_of(agent), StartSignIn(name, unless_signed_in=True), open_browser=open_browser)
    if flow.url is None:
        print(f"Signed in to {name} already. To sign in afresh, first: %codemode servers logout {commands.quote(name)}")
    elif can_try_controls() or not observer.current.can_ask():
        await flow.wait()
    else:
        await _finish_by_typing(flow)


async def _finish_by_typing(flow: SignIn) -> None:
    """Show the sign-in link, and prompt until the user has signed in or has pasted the address that it led to."""
    observer.current.tell(f"Sign in to {flow.server}:", link=flow.url)
    while True:
        try:
            address = observer.current.ask(_PROMPT)
        except EOFError:
            print(f"Not signed in to {flow.server} yet. The link still works.")
            return
        try:
            await (flow.finish(address) if address.strip() else flow.wait())
        except McpArgumentError as error:
            observer.current.tell(str(error))
        else:
            print(f"Signed in to {flow.server}.")
            return
