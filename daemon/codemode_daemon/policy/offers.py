"""A server's tools as one profile gets them: filtered, renamed, bound and labelled. No I/O."""

from collections.abc import Collection, Iterable, Sequence
from functools import cached_property
from typing import Any

import msgspec

from codemode.config.models import Guard, Profile, ServerEntry, ToolRule
from codemode.errors import McpArgumentError, McpConfigError, McpPermissionError
from codemode.schema import names
from codemode.schema.arguments import Parameters
from codemode.schema.signature import one_line_signature
from codemode.values import McpTool
from codemode_daemon.policy.patterns import FEATURES, guard_patterns, is_glob, matches, tool_pattern


class Offer:
    """One tool, as it is offered."""

    def __init__(self, server: str, tool: McpTool, labels: Sequence[str], rules: Sequence[ToolRule]) -> None:
        self.server = server
        self.tool = tool
        # The guards that are about this tool, each with the name of its count; and the counts that are limited.
        self.guards: list[tuple[Guard, str]] = []
        self.counters: set[str] = set()
        self.problem: str | None = None
        self.bound: dict[str, Any] = {key: value for rule in rules for key, value in rule.bind.items()}
        destructive = ["destructive"] if (tool.annotations or {}).get("destructiveHint") is True else []
        ruled = [label for rule in rules for label in rule.labels]
        self.labels = list(dict.fromkeys(["src:mcp", *labels, *ruled, *destructive]))
        self._exposures = [rule.expose for rule in rules if rule.expose is not None]
        self._restricted = bool(self.bound or self._exposures)
        self.shown = (
            tool
            if not rules
            else msgspec.structs.replace(
                tool,
                name=next((rule.as_ for rule in reversed(rules) if rule.as_), tool.name),
                description=next(
                    (r.description for r in reversed(rules) if r.description is not None), tool.description
                ),
                input_schema=self._narrowed_schema() if self._restricted else tool.input_schema,
            )
        )

    def _narrowed_schema(self) -> dict[str, Any]:
        real = Parameters(self.tool.input_schema)
        for verb, listed in (("binds", self.bound), *(("exposes", exposure) for exposure in self._exposures)):
            for name in listed:
                if name not in real.properties:
                    self.problem = (
                        f"it {verb} `{name}`, which is not a parameter.{names.suggestion(name, real.properties)}"
                    )
        kept = {
            name: schema
            for name, schema in real.properties.items()
            if name not in self.bound and all(name in exposure for exposure in self._exposures)
        }
        for name in real.required:
            if name not in kept and name not in self.bound:
                self.problem = self.problem or f"it neither binds nor exposes the required parameter `{name}`."
        definitions = {key: value for key, value in real.root.items() if key in ("$defs", "definitions")}
        required = [name for name in real.required if name in kept]
        return {"type": "object", "properties": kept, "required": required, "additionalProperties": False} | definitions

    @cached_property
    def parameters(self) -> Parameters:
        return Parameters(self.shown.input_schema)

    def arguments(self, positional: Sequence[Any], named: dict[str, Any], check: bool) -> dict[str, Any]:
        """What is sent to the server."""
        name = self.shown.name
        if self.problem:
            raise McpConfigError(f"The profile's rule for {self.server}.{self.tool.name} is wrong: {self.problem}")
        if self._restricted:
            self._refuse_hidden(named, check)
        try:
            arguments = self.parameters.bind(positional, named, check=check)
        except McpArgumentError as error:
            message = f"{self.server}.{name} {error.args[0]} Nothing was sent.\n  {one_line_signature(self.shown)}"
            raise McpArgumentError(message, server=self.server, tool=name) from None
        return arguments | self.bound if self.bound else arguments

    def _refuse_hidden(self, named: dict[str, Any], check: bool) -> None:
        """Only known names pass, since a server may match names more loosely than we do."""
        visible = self.parameters.properties
        for spelling in named:
            if spelling in visible:
                continue
            hidden = names.fold(spelling) in map(
                names.fold, Parameters(self.tool.input_schema).properties.keys() - visible
            )
            if hidden or not check or not visible:
                raise McpPermissionError(
                    f"This profile does not let you set `{spelling}` on {self.server}.{self.shown.name}. Leave it out."
                    f"\n  {one_line_signature(self.shown)}"
                )


class View:
    def __init__(
        self, server: str, entry: ServerEntry, profile: Profile | None, servers: Collection[str], tools: list[McpTool]
    ) -> None:
        self._server = server
        self._entry = entry
        self._names = {tool.name for tool in tools}
        self._profile = profile
        rules = [(tool_pattern(key, server, servers), rule) for key, rule in (profile.tools if profile else {}).items()]
        # An exact name has the last word over a pattern.
        self._rules = sorted(((p, rule) for p, rule in rules if p is not None), key=lambda it: not is_glob(it[0]))
        guards = profile.guards if profile else []
        self._guards = [(it, guard_patterns("*" if it.tool is None else it.tool, server, servers)) for it in guards]
        self.offers: dict[str, Offer] = {}
        self.filtered: list[str] = []
        self._aliases: dict[str, Offer] = {}
        for tool in tools:
            if not self._passes_filter(tool.name):
                self.filtered.append(tool.name)
            elif offer := self.offer(tool):
                if twin := self.offers.get(offer.shown.name):
                    offer.problem = (
                        f"`{twin.tool.name}` is offered as `{offer.shown.name}` too. Give each its own `as`."
                    )
                self.offers[offer.shown.name] = offer
        self.tools = [offer.shown for offer in self.offers.values() if not offer.problem]
        self.slips = [
            *self._slips("`tools.deny`", [it.removeprefix(f"{server}.") for it in entry.tools.deny]),
            *self._slips("A guard", [tool_pattern(it.tool or "", server, servers) for it in guards]),
            *self._slips("The profile", [pattern for pattern, _ in self._rules]),
        ]

    def _slips(self, where: str, patterns: Iterable[str | None]) -> Iterable[str]:
        """A misspelt restriction restricts nothing. Only near misses are told, since tools come and go."""
        for pattern in filter(None, patterns):
            if not is_glob(pattern) and not any(self._matches(name, pattern) for name in (*self._names, *FEATURES)):
                near = names.near(pattern, [offer.tool.name for offer in self.offers.values()])
                if near:
                    yield f"{where} names `{pattern}`, which is no tool of `{self._server}`. Did you mean `{near[0]}`?"

    def _matches(self, name: str, pattern: str) -> bool:
        return matches(name, pattern, self._names)

    def narrow(self, kept: Collection[str]) -> None:
        self.offers = {name: offer for name, offer in self.offers.items() if name in kept}
        self.tools = [tool for tool in self.tools if tool.name in kept]

    def _passes_filter(self, name: str) -> bool:
        def listed(patterns: list[str]) -> bool:
            # SERVER.TOOL is how `tools list` and profiles write a tool.
            own = {*patterns, *(it.removeprefix(f"{self._server}.") for it in patterns if it not in self._names)}
            return any(self._matches(name, pattern) for pattern in own)

        allow, deny = self._entry.tools.allow, self._entry.tools.deny
        return (allow is None or listed(allow)) and not listed(deny)

    def offer(self, tool: McpTool) -> Offer | None:
        rules = [rule for pattern, rule in self._rules if self._matches(tool.name, pattern)]
        if self._profile and not rules:
            return None
        offer = Offer(self._server, tool, self._entry.labels, rules)
        offer.guards = [
            (guard, f"{guard.tool}|{guard.label}")
            for guard, patterns in self._guards
            if any(self._matches(tool.name, pattern) for pattern in patterns) and guard.label in (None, *offer.labels)
        ]
        offer.counters = {counter for guard, counter in offer.guards if guard.max_calls is not None}
        return offer

    def find(self, spelling: str) -> Offer | None:
        if offer := self.offers.get(spelling) or self._aliases.get(spelling):
            return offer
        name = None if spelling in self.filtered else names.resolve(spelling, self.offers)
        if name is not None:
            if len(self._aliases) < 4 * len(self.offers):
                self._aliases[spelling] = self.offers[name]
            return self.offers[name]
        if not self._profile and names.resolve(spelling, self.filtered) is not None:
            raise McpPermissionError(
                f"{self._server}.{spelling} is refused by its `tools` filter. Edit `allow` or `deny` to use it."
            )
        return None
