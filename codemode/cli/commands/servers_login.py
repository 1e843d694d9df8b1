"""`codemode servers login` and `logout`."""

import asyncio

import click

from codemode.cli.output import note, open_agent, say
from codemode.client.agent import session_of
from codemode.client.servers import SignIn
from codemode.errors import McpArgumentError
from codemode.system.streams import read_input
from codemode.wire import operations as ops


@click.command()
@click.argument("name")
@click.option("--no-browser", is_flag=True, help="Only print the address.")
def login(name: str, no_browser: bool) -> None:
    """Sign in to a server, once for all your notebooks and projects."""
    server = open_agent().servers[name]

    async def sign_in() -> None:
        flow = await server.sign_in(open_browser=not no_browser)
        if flow.url:
            note(f"Open this address to sign in to {name}:")
            say(flow.url)
            note("If the browser is on another machine, paste the address that it ends on, and press Enter.")
            pasting = asyncio.create_task(_take_pasted(flow))
            try:
                await session_of(server).request(ops.AwaitSignIn(name))
            finally:
                pasting.cancel()

    asyncio.run(sign_in())
    note(f"Signed in to {name}.")


async def _take_pasted(flow: SignIn) -> None:
    """Read lines from stdin, and finish the sign-in with the address that is pasted there."""
    while line := (await read_input()).decode(errors="replace"):
        try:
            if line.strip():
                await flow.finish(line)
        except McpArgumentError as error:
            note(str(error))
        except Exception:
            # The wait for the browser ends with the same error.
            return


@click.command()
@click.argument("name")
def logout(name: str) -> None:
    """Forget a server's tokens, and have them revoked."""
    open_agent().sync.servers[name].sign_out()
    note(f"Signed out of {name}.")
