"""Command groups that import a command only when it is used."""

import importlib
import keyword
from typing import Any

import click

from codemode.base.names import suggestion


class LazyGroup(click.Group):
    """A group whose `table` maps a command to the module in `codemode.cli.commands` that has a function of its name."""

    def __init__(self, *args: Any, table: dict[str, str], **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._table = table

    def list_commands(self, ctx: click.Context) -> list[str]:
        return [*self.commands, *self._table]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        """Import a subcommand's module only when that command is asked for."""
        if cmd_name not in self._table:
            return self.commands.get(cmd_name)
        module = importlib.import_module(f"codemode.cli.commands.{self._table[cmd_name]}")
        command: click.Command = getattr(module, f"{cmd_name}_" if keyword.iskeyword(cmd_name) else cmd_name)
        return command

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        """Resolve a subcommand as usual, but suggest near names for an unknown one."""
        names = self.list_commands(ctx)
        if args[0] not in names and not args[0].startswith("-") and not ctx.resilient_parsing:
            ctx.fail(f"There is no command `{args[0]}`.{suggestion(args[0], names)}")
        return super().resolve_command(ctx, args)
