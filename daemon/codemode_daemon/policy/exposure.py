"""A server's tools as one profile gets them: filtered, renamed, bound and labelled. No I/O."""

import itertools
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import cached_property, partial
from typing import Any

import msgspec

from codemode.base import names
from codemode.base.patterns import FEATURES, Names, Pattern, is_glob, servers_named
from codemode.config.models import Guard, Profile, ServerEntry, ToolRule
from codemode.contracts.contract import Contract, contract_for
from codemode.errors import McpArgumentError, McpConfigError, McpPermissionError
from codemode.results.vocabulary import PAGE_PARAMETERS, word
from codemode.schema.arguments import Parameters
from codemode.schema.signature import one_line_signature
from codemode.values import McpTool
from codemode_daemon.policy.effects import Effect, effect_of, is_labelled_destructive
from codemode_daemon.runtime.masking import mask

# A listing or a subscription is allowed and guarded along with reading, but has counts of its own.
LISTED_BY = {
    "resources/list": "resources/read",
    "resources/templates/list": "resources/read",
    "resources/subscribe": "resources/read",
    "prompts/list": "prompts/get",
}


class Grants:
    """A profile's rules and guards, with their patterns parsed against the known servers' names."""

    def __init__(self, profile: Profile, servers: Iterable[str]) -> None:
        known = Names(servers)
        # An exact name has the last word over a glob, and SERVER.TOOL over TOOL.
        self.layers = [
            sorted(((Pattern(text, known), rule) for text, rule in layer.items()), key=lambda pair: _exactness(pair[0]))
            for layer in profile.layers
        ]
        self.rules = [rule for layer in self.layers for rule in layer]
        self.guards = [(Pattern("*" if guard.tool is None else guard.tool, known), guard) for guard in profile.guards]
        self.servers = set.intersection(
            *(set(servers_named([pattern for pattern, _ in layer], known)) for layer in self.layers)
        )


def _stacked(layers: list[list[ToolRule]]) -> list[ToolRule]:
    """Flatten the rules of a profile and of those that it inherits. A layer cannot bind a parameter that those hide."""
    stacked: list[ToolRule] = []
    for layer in reversed(layers):
        exposures = [rule.expose for rule in stacked if rule.expose is not None]
        if exposures:
            layer = [_binding_only_exposed(rule, exposures) for rule in layer]
        stacked = layer + stacked
    return stacked


def _binding_only_exposed(rule: ToolRule, exposures: Sequence[Collection[str]]) -> ToolRule:
    """Copy a rule, keeping only the bindings of parameters that are in every one of `exposures`."""
    kept = {name: value for name, value in rule.bind.items() if all(name in exposure for exposure in exposures)}
    return rule.model_copy(update={"bind": kept})


def _exactness(pattern: Pattern) -> tuple[bool, bool]:
    """Return a sort key that puts globs before exact names, and TOOL before SERVER.TOOL, so that the more
    exact wins.
    """
    parts = [part for listed in pattern.by_server.values() for part in listed] or [pattern.text]
    return not all(map(is_glob, parts)), bool(pattern.by_server)


class ExposedTool:
    """One tool after filters and a profile: `real` is the server's definition, and `shown` is what the client sees."""

    def __init__(
        self,
        server: str,
        tool: McpTool,
        effect: Effect,
        labels: Sequence[str],
        rules: Sequence[ToolRule],
        find_contract: Callable[[], Contract],
    ) -> None:
        self._find_contract = find_contract
        self.server = server
        self.real = tool
        self.effect = effect
        # The guards that are about this tool, each with the name of its count; and the counts that are limited.
        self.guards: list[tuple[Guard, str]] = []
        self.counters: set[str] = set()
        # Those of its labels that some guard's `after` names.
        self.watched_labels: set[str] = set()
        self.problem: str | None = None
        self.bound: dict[str, Any] = {key: value for rule in rules for key, value in rule.bind.items()}
        destructive = ["destructive"] if is_labelled_destructive(tool, effect) else []
        ruled = [label for rule in rules for label in rule.labels]
        self.labels = list(dict.fromkeys(["src:mcp", *labels, *ruled, *destructive]))
        self._exposures = [rule.expose for rule in rules if rule.expose is not None]
        self._restricted = bool(self.bound or self._exposures)
        described = next(
            (rule.description for rule in reversed(rules) if rule.description is not None), tool.description
        )
        self.shown = msgspec.structs.replace(
            tool,
            name=next((rule.as_ for rule in reversed(rules) if rule.as_), tool.name),
            title=tool.title and mask(tool.title, server),
            description=mask(described, server),
            input_schema=self._narrowed_schema() if self._restricted else tool.input_schema,
        )

    @cached_property
    def name(self) -> str:
        """SERVER.TOOL, as its caller knows it."""
        return f"{self.server}.{self.shown.name}"

    def _narrowed_schema(self) -> dict[str, Any]:
        """Build the input schema without bound and unexposed parameters.

        Sets `problem` if the rules do not fit the tool.
        """
        real = Parameters(self.real.input_schema)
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

    @cached_property
    def contract(self) -> Contract:
        """Found on first use, since most tools of a listing are never called."""
        return self._find_contract()

    @cached_property
    def has_pages(self) -> bool:
        return any(word(name) in PAGE_PARAMETERS for name in self.parameters.properties)

    def arguments(self, positional: Sequence[Any], named: dict[str, Any], check: bool) -> dict[str, Any]:
        """Turn a caller's arguments into those that are sent: checked, under their real names, and with bound values
        added.
        """
        name = self.shown.name
        if self.problem:
            raise McpConfigError(f"The profile's rule for {self.server}.{self.real.name} is wrong: {self.problem}")
        if self._restricted:
            self._refuse_hidden(named, check)
        try:
            arguments = self.parameters.bind(positional, named, check=check)
        except McpArgumentError as error:
            message = f"{self.server}.{name} {error.args[0]} Nothing was sent.\n  {one_line_signature(self.shown)}"
            raise McpArgumentError(message, server=self.server, tool=name) from None
        return arguments | self.bound if self.bound else arguments

    def unbound(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """Return those of a call's final arguments that its caller may see."""
        return {name: value for name, value in arguments.items() if name not in self.bound} if self.bound else arguments

    def _refuse_hidden(self, named: dict[str, Any], check: bool) -> None:
        """Raise if the caller sets a hidden parameter.

        Unchecked names are refused too, since a server may match loosely.
        """
        visible = self.parameters.properties
        for spelling in named:
            if spelling in visible:
                continue
            hidden = names.fold(spelling) in map(
                names.fold, Parameters(self.real.input_schema).properties.keys() - visible
            )
            if hidden or not check or not visible:
                raise McpPermissionError(
                    f"This profile does not let you set `{spelling}` on {self.server}.{self.shown.name}. Leave it out."
                    f"\n  {one_line_signature(self.shown)}"
                )


_serials = itertools.count()


class ExposedTools:
    """A server's listing, as one profile gets it."""

    def __init__(
        self,
        server: str,
        entry: ServerEntry,
        grants: Grants | None,
        tools: list[McpTool],
        reported_name: str | None = None,
    ) -> None:
        """`reported_name` is what the server calls itself, which chooses the contract that we ship for it."""
        self._reported_name = reported_name
        self._contract_terms = entry.contract_terms()
        self.serial = next(_serials)
        self._server = server
        self._entry = entry
        self._grants = grants
        self.names = Names([*(tool.name for tool in tools), *FEATURES])
        # The filter's patterns that match no tool, by the key that has them; and the profile's that match one.
        self.idle_filters: list[tuple[str, str]] = []
        self.used_patterns: set[Pattern] = set()
        allowed = self.names.all.intersection(
            *(self._filter("allow", patterns) for patterns in entry.tools.allow_lists)
        )
        denied = self._filter("deny", entry.tools.deny)
        self._read_only = self._filter("readOnly", entry.tools.read_only)
        self._layers = [self._rules_by_tool(layer) for layer in (grants.layers if grants else ())]
        guards = grants.guards if grants else ()
        self._guards = [(self._matching(pattern, for_guard=True), guard) for pattern, guard in guards]
        self.by_name: dict[str, ExposedTool] = {}
        self.filtered: list[str] = []
        self._aliases: dict[str, ExposedTool] = {}
        for tool in tools:
            if tool.name in denied or tool.name not in allowed:
                self.filtered.append(tool.name)
            elif exposed := self._expose(tool, tool.name):
                if namesake := self.by_name.get(exposed.shown.name):
                    exposed.problem = (
                        f"`{namesake.real.name}` is offered as `{exposed.shown.name}` too. Give each its own `as`."
                    )
                self.by_name[exposed.shown.name] = exposed
        self.shown = [exposed.shown for exposed in self.by_name.values() if not exposed.problem]
        # Resources and prompts pass as if they were tools with the names of their methods.
        self.features: dict[str, ExposedTool] = {}
        for method in FEATURES:
            if denied & {method, LISTED_BY.get(method)}:
                continue
            exposed = self._expose(McpTool(method), LISTED_BY.get(method, method))
            if exposed and not exposed.problem:
                self.features[method] = exposed

    def idle_contract_patterns(self) -> list[str]:
        """Return the patterns of the entry's contract that name none of its tools."""
        servers = Names([self._server])
        return [
            text for text in self._contract_terms or () if not Pattern(text, servers).tools(self._server, self.names)
        ]

    def _filter(self, key: str, patterns: list[str]) -> set[str]:
        """Return the tools that a filter's patterns match, and record the patterns that match none."""
        found: set[str] = set()
        for text in patterns:
            matched = Pattern(text, Names([self._server])).tools(self._server, self.names)
            # "*read*" is about tools. Only a filter that spells the slash is about resources or prompts.
            matched -= set() if "/" in text else set(FEATURES)
            if not matched:
                self.idle_filters.append((key, text))
            found |= matched
        return found

    def _rules_by_tool(self, layer: list[tuple[Pattern, ToolRule]]) -> dict[str, dict[int, ToolRule]]:
        """Map each tool to the layer's rules that match it, keyed by their position in the layer."""
        found: dict[str, dict[int, ToolRule]] = {}
        for place, (pattern, rule) in enumerate(layer):
            for name in self._matching(pattern):
                found.setdefault(name, {})[place] = rule
        return found

    def _matching(self, pattern: Pattern, *, for_guard: bool = False) -> set[str]:
        """Return the tools that a profile's pattern matches, and record that it is used if there are any."""
        find = pattern.guarded_tools if for_guard else pattern.tools
        matched = find(self._server, self.names)
        if matched:
            self.used_patterns.add(pattern)
        return matched

    def hide(self, hidden: Collection[str]) -> None:
        """Offer these tools to nobody. A client without a profile can still call one by its name."""
        kept = {name: exposed for name, exposed in self.by_name.items() if exposed.real.name not in hidden}
        self.shown = [tool for tool in self.shown if tool.name in kept]
        if self._grants:
            self.by_name = kept

    def narrow(self, kept: Collection[str]) -> None:
        """Keep only these tools, and no resources or prompts."""
        self.by_name = {name: exposed for name, exposed in self.by_name.items() if name in kept}
        self.shown = [tool for tool in self.shown if tool.name in kept]
        self.features = {}

    def _expose(self, tool: McpTool, allowed_as: str) -> ExposedTool | None:
        """Apply the profile's rules and guards to one tool.

        None if the profile does not list it, by its name or `allowed_as`.
        """
        name = tool.name
        matched = (layer.get(name, {}) | layer.get(allowed_as, {}) for layer in self._layers)
        layers = [[rules[place] for place in sorted(rules)] for rules in matched]
        if self._grants and not (all(layers) and self._server in self._grants.servers):
            return None
        rules = _stacked(layers)
        reads = name in FEATURES or name in self._read_only or self._entry.effect == "read_only"
        effect = effect_of(tool, declared_read_only=reads)
        find_contract = partial(contract_for, self._server, name, self._contract_terms, self._reported_name)
        exposed = ExposedTool(self._server, tool, effect, self._entry.labels, rules, find_contract)
        exposed.guards = [
            (guard, f"{guard.tool}|{guard.label}{f'|{guard.may}' if guard.may else ''}")
            for matched, guard in self._guards
            if (name in matched or (allowed_as in matched and guard.max_calls is None))
            and guard.label in (None, *exposed.labels)
            and exposed.effect >= Effect[(guard.may or "read").upper()]
        ]
        exposed.counters = {counter for guard, counter in exposed.guards if guard.max_calls is not None}
        exposed.watched_labels = {
            guard.after for _, guard in self._guards if guard.after and guard.after in exposed.labels
        }
        return exposed

    def find(self, spelling: str) -> ExposedTool | None:
        """Return the tool with this name or alias, or None. Raises if the server's own filter refuses it."""
        if exposed := self.by_name.get(spelling) or self._aliases.get(spelling):
            return exposed
        name = None if spelling in self.filtered else names.resolve(spelling, self.by_name)
        if name is not None:
            if len(self._aliases) < 4 * len(self.by_name):
                self._aliases[spelling] = self.by_name[name]
            return self.by_name[name]
        if not self._grants and names.resolve(spelling, self.filtered) is not None:
            raise McpPermissionError(
                f"{self._server}.{spelling} is refused by its `tools` filter. Edit `allow` or `deny` to use it."
            )
        return None
