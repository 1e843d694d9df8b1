"""`codemode skills`."""

from collections.abc import Callable

import click

from codemode.base import names
from codemode.cli.output import ask_daemon, json_option, note, on_terminal, open_agent, print_json, print_table, say
from codemode.errors import McpArgumentError, McpNotFoundError
from codemode.values import Skill
from codemode.wire import operations as ops


@click.group()
def skills() -> None:
    """Review the functions that agents and people have saved."""


def _all() -> list[Skill]:
    return ask_daemon(open_agent(starts_servers=False), ops.ListSkills())


def _picking(command: Callable[..., None]) -> Callable[..., None]:
    """Add the argument and options that choose one skill to a command."""
    command = click.option("--accepted", is_flag=True, help="The accepted one, where a draft has its name.")(command)
    command = click.option("--profile", metavar="NAME", help='The draft of this profile; "" for none.')(command)
    command = click.option("--user", metavar="NAME", help='The draft of this user; "" for none.')(command)
    return click.argument("name")(command)


def _pick(name: str, user: str | None, profile: str | None, accepted: bool) -> Skill:
    """Find the one skill that the options mean. A draft goes before the accepted one, unless `accepted` is set."""
    known = _all()
    found = [
        skill
        for skill in known
        if skill.name == name and user in (None, skill.user or "") and profile in (None, skill.profile or "")
    ]
    drafts = [skill for skill in found if not skill.accepted]
    found = [skill for skill in found if skill.accepted] if accepted else drafts or found
    if not found:
        advice = names.suggestion(name, {skill.name for skill in known} - {name}) or " See `codemode skills list`."
        raise McpNotFoundError(f"There is no such skill `{name}`.{advice}")
    if len(found) > 1:
        choices = "; ".join(f'--user "{skill.user or ""}" --profile "{skill.profile or ""}"' for skill in found)
        raise McpArgumentError(f"{len(found)} drafts are called `{name}`. Add one of these: {choices}")
    return found[0]


@skills.command("list")
@json_option
def list_skills(as_json: bool) -> None:
    """List this config's skills, and whose they are."""
    if as_json:
        print_json(_all())
        return
    rows = [
        (skill.name, "accepted" if skill.accepted else "draft", skill.user or "-", skill.profile or "-", _about(skill))
        for skill in _all()
    ]
    header = ("SKILL", "STATE", "USER", "PROFILE", "ABOUT")
    print_table(header, rows, "No skills. `await agent.skills.save(function)` keeps one.")


def _about(skill: Skill) -> str:
    changed = f"({', '.join(skill.changed)} changed) " if skill.changed else ""
    return changed + skill.doc.partition("\n")[0]


@skills.command()
@_picking
@json_option
def show(name: str, user: str | None, profile: str | None, accepted: bool, as_json: bool) -> None:
    """Show a skill's code, the tools that it calls, and what its author had received."""
    skill = _pick(name, user, profile, accepted)
    if as_json:
        print_json(skill)
    else:
        _show(skill)


def _show(skill: Skill) -> None:
    """Print a skill's source for review, below what it calls and what has changed since."""
    facts = {"Calls": skill.tools, "Changed since": skill.changed, "Its author had received": skill.labels}
    say("\n".join([f"# {skill.path}", *(f"# {what}: {', '.join(items)}" for what, items in facts.items() if items)]))
    # A reviewer must see all that would run, so a control character is spelt out rather than dropped.
    say("".join(char if char.isprintable() or char in "\n\t" else ascii(char)[1:-1] for char in skill.source).rstrip())


@skills.command()
@_picking
def accept(name: str, user: str | None, profile: str | None, accepted: bool) -> None:
    """Let everyone call a draft: your own kernels, where it runs as you, and every user's and profile's cells."""
    skill = _pick(name, user, profile, accepted)
    if skill.accepted:
        note(f"`{name}` is accepted already.")
        return
    _show(skill)
    if on_terminal():
        click.confirm("In your own kernel this code runs as you, outside any sandbox. Accept it?", abort=True, err=True)
    ask_daemon(open_agent(starts_servers=False), ops.AcceptSkill(skill))
    note(f"Accepted. Everyone who uses this config can call `agent.skills.{name}`.")


@skills.command()
@_picking
def remove(name: str, user: str | None, profile: str | None, accepted: bool) -> None:
    """Delete a skill."""
    skill = _pick(name, user, profile, accepted)
    ask_daemon(open_agent(starts_servers=False), ops.RemoveSkill(skill))
    note(f"Removed {'the accepted' if skill.accepted else 'the draft'} `{name}`.")
