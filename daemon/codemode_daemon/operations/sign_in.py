"""Operations on sign-ins and secrets."""

import contextlib

from codemode.errors import McpAuthRequiredError, McpConfigError
from codemode.wire import operations as ops
from codemode_daemon.auth.secrets import Vault
from codemode_daemon.auth.sign_in import SignIn
from codemode_daemon.clients.client import Caller
from codemode_daemon.operations.discovery import use
from codemode_daemon.operations.table import handles
from codemode_daemon.policy.identity import Role
from codemode_daemon.runtime.masking import secrets_given_to
from codemode_daemon.servers.registry import Registry
from codemode_daemon.servers.server import Server


class SignInOperations:
    def __init__(self, registry: Registry, vault: Vault) -> None:
        self._registry = registry
        self._vault = vault

    @handles(ops.StartSignIn, Role.KERNEL)
    async def start(self, op: ops.StartSignIn, caller: Caller) -> str | None:
        """Start a sign-in, and return the URL to open. None if no browser is needed."""
        server, sign_in = await _sign_in_of(caller, op.server)
        # The server's refusal says where to sign in, and with which scopes.
        with contextlib.suppress(McpAuthRequiredError):
            await server.connect(caller.environ)
        if op.unless_signed_in and await sign_in.is_sufficient():
            return None
        # A legacy session may be bound to the old identity, and the new one may see other tools.
        return await sign_in.start(on_success=server.reconnect_later)

    @handles(ops.AwaitSignIn, Role.KERNEL)
    async def wait(self, op: ops.AwaitSignIn, caller: Caller) -> None:
        account = await (await _sign_in_of(caller, op.server))[1].account()
        if not account.needs_no_person:
            await account.wait()

    @handles(ops.FinishSignIn, Role.KERNEL)
    async def finish(self, op: ops.FinishSignIn, caller: Caller) -> None:
        account = await (await _sign_in_of(caller, op.server))[1].account()
        await account.finish(op.url)

    @handles(ops.SignOut, Role.KERNEL)
    async def sign_out(self, op: ops.SignOut, caller: Caller) -> None:
        """Disconnect a server and delete its tokens, with a notice if the issuer did not revoke them."""
        server, sign_in = await _sign_in_of(caller, op.server)
        await server.disconnect()
        if await sign_in.sign_out():
            caller.client.notices.add(
                f"The tokens for `{server.name}` are deleted here, but its issuer did not revoke them."
            )

    @handles(ops.SetSecret, Role.OWNER)
    async def set_secret(self, op: ops.SetSecret, caller: Caller) -> None:
        await self._vault.set(op.name, op.value)
        self._registry.reload()

    @handles(ops.RemoveSecret, Role.OWNER)
    async def remove_secret(self, op: ops.RemoveSecret, caller: Caller) -> None:
        await self._vault.remove(op.name)
        self._registry.reload()

    @handles(ops.ListSecrets, Role.OWNER)
    async def secrets(self, op: ops.ListSecrets, caller: Caller) -> list[str]:
        return self._vault.names()

    @handles(ops.ListSecretsToMask, Role.HOST)
    async def secrets_to_mask(self, op: ops.ListSecretsToMask, caller: Caller) -> list[str]:
        return secrets_given_to(caller.client.used)


async def _sign_in_of(caller: Caller, name: str) -> tuple[Server, SignIn]:
    """Return a server and its sign-in. Raises McpConfigError if it does not use OAuth."""
    server = use(caller, name)
    if not server.connection:
        await server.prepare(caller.environ)
    if server.sign_in is None:
        raise McpConfigError(
            f"`{server.name}` has no sign-in: that needs a `url`, no `Authorization` header, and `oauth` not false.",
            server=server.name,
        )
    return server, server.sign_in
