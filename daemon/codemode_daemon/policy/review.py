"""Finds the restrictions that restrict nothing, so that a slip in one does not go unseen. No I/O."""

import itertools
from collections.abc import Collection, Iterator, Mapping
from itertools import count
from typing import NamedTuple

from codemode.base import names
from codemode.base.patterns import Pattern
from codemode.config.models import Broken, Guard, Profile, ServerEntry
from codemode.values import Finding, McpTool
from codemode_daemon.policy.effects import Effect
from codemode_daemon.policy.exposure import ExposedTools, Grants

# Each takes a comparison with every tool's name.
_MAX_SUGGESTIONS = 3


class Idle(NamedTuple):
    """A restriction that matches nothing, and the warning about it."""

    # The same for one restriction, however its words change as servers get listed.
    subject: object
    text: str


def review_config(
    entries: Mapping[str, ServerEntry],
    profiles: Mapping[str, Profile | Broken],
    listings: Mapping[str, list[McpTool] | None],
) -> Iterator[Finding]:
    """Judge every filter and profile. A listing is None for a server that has never been listed."""
    listed = {name: tools for name, tools in listings.items() if tools is not None}
    for name, entry in entries.items():
        if name in listed:
            idle = idle_filters(name, ExposedTools(name, entry, None, listed[name]))
            yield from (Finding("warning", f"server {name}", text) for _, text in idle)
        elif patterns := [*entry.tools.deny, *entry.tools.read_only, *itertools.chain(*entry.tools.allow_lists)]:
            yield _unchecked(f"server {name}", patterns, [name])
    for name, profile in profiles.items():
        if isinstance(profile, Profile):
            grants = Grants(profile, entries)
            exposures = {
                server: ExposedTools(server, entries[server], grants, listed[server])
                for server in grants.servers & listed.keys()
            }
            yield from (Finding("warning", f"profile {name}", text) for _, text in idle_rules(grants, exposures))
            if unlisted := grants.servers - listed.keys():
                patterns = [
                    pattern.text
                    for pattern, _ in (*grants.guards, *grants.rules)
                    if unlisted & set(pattern.by_server or unlisted)
                ]
                yield _unchecked(f"profile {name}", patterns, unlisted)


def _unchecked(subject: str, patterns: list[str], servers: Collection[str]) -> Finding:
    text = f"Not checked, since the tools of {_some(servers)} are not known yet: {_some(set(patterns), 20)}."
    return Finding("note", subject, f"{text} Run `codemode servers list --check` first.")


def idle_filters(server: str, exposed: ExposedTools) -> Iterator[Idle]:
    """Yield a warning for each pattern of a server's filters and contract that matches no tool."""
    for number, (key, text) in enumerate(exposed.idle_filters):
        warning = _unmatched(f"`tools.{key}`", text, text.removeprefix(f"{server}."), {server: exposed}, number)
        yield Idle((server, key, text), warning)
    for number, text in enumerate(exposed.idle_contract_patterns()):
        warning = _unmatched("`contract`", text, text.removeprefix(f"{server}."), {server: exposed}, number)
        yield Idle((server, "contract", text), warning)


def idle_rules(grants: Grants, exposures: Mapping[str, ExposedTools]) -> Iterator[Idle]:
    """Yield a warning for each rule or guard of a profile that applies to no tool.

    `exposures` has the servers that have been listed. A pattern is judged once one of its servers has been.
    """
    numbers = count()
    for pattern, rule in (*grants.guards, *grants.rules):
        about = [server for server in pattern.by_server or grants.servers if server in grants.servers]
        seen = {server: exposures[server] for server in about if server in exposures}
        if about and not seen:
            continue
        unseen = [server for server in about if server not in seen]
        doubt = f" It may be meant for {_some(unseen)}, whose tools are not known yet." if unseen else ""
        where = "A guard" if isinstance(rule, Guard) else "The profile"
        if not any(pattern in exposed.used_patterns for exposed in seen.values()):
            warning = _unmatched(where, pattern.text, _tool_part(pattern), seen, next(numbers))
            yield Idle((where, pattern.text), warning + doubt)
        elif isinstance(rule, Guard) and rule.label == "destructive":
            yield from _unhinted(pattern, seen)
        elif isinstance(rule, Guard) and not any(_applies(rule, exposed) for exposed in seen.values()):
            conditions = rule.model_dump_json(include={"tool", "label", "may"}, exclude_none=True)
            yield Idle(conditions, f"The guard {conditions} applies to no tool that the profile offers.{doubt}")


def _applies(guard: Guard, exposed: ExposedTools) -> bool:
    return any(
        own is guard for tool in (*exposed.by_name.values(), *exposed.features.values()) for own, _ in tool.guards
    )


def _unhinted(pattern: Pattern, exposures: Mapping[str, ExposedTools]) -> Iterator[Idle]:
    """Warn of the tools that a guard on `destructive` misses, because they have no hints and so lack that label."""
    for server, exposed in exposures.items():
        named = pattern.tools(server, exposed.names)
        missed = [
            tool.real.name
            for tool in exposed.by_name.values()
            if tool.effect is Effect.DESTROY and tool.real.name in named and "destructive" not in tool.labels
            if not any(guard.may for guard, _ in tool.guards)
        ]
        if missed:
            tools = "tools" if len(missed) > 1 else "tool"
            text = (
                f"A guard on `destructive` misses {len(missed):,} {tools} of `{server}` without "
                f'hints: {_some(missed)}. To guard those too, write "may": "destroy" in place of the label, and list '
                "the ones that only read in the server's `tools.readOnly`."
            )
            yield Idle(text, text)


def _tool_part(pattern: Pattern) -> str:
    return next((parts[0] for parts in pattern.by_server.values()), pattern.text)


def _unmatched(where: str, text: str, tool: str, exposures: Mapping[str, ExposedTools], number: int) -> str:
    """Word the warning for a pattern that matches no tool. The first few also get a suggestion."""
    servers = _some(list(exposures)) or "the profile's servers"
    offered = (tool.real.name for exposed in exposures.values() for tool in exposed.by_name.values())
    near = names.near(tool, list(offered)) if number < _MAX_SUGGESTIONS else []
    if near:
        return f"{where} names `{tool}`, which is no tool of {servers}. Did you mean `{near[0]}`?"
    return f"{where} has `{text}`, which matches no tool of {servers}. Check its spelling."


def _some(items: Collection[str], most: int = 5) -> str:
    shown = [f"`{item}`" for item in sorted(items)[:most]]
    return ", ".join(shown) + (f" and {len(items) - most:,} more" if len(items) > most else "")
