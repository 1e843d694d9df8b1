"""Operations on skills: who may save, call and accept which."""

import contextlib
import hashlib
from collections.abc import Iterable
from pathlib import Path

import msgspec

from codemode.base import names
from codemode.errors import McpArgumentError, McpConfigError, McpError, McpNotFoundError, McpPermissionError
from codemode.values import McpTool, Skill
from codemode.wire import operations as ops
from codemode_daemon.catalog.sealing import sealed
from codemode_daemon.clients.client import Caller
from codemode_daemon.operations.table import handles
from codemode_daemon.policy.identity import Role
from codemode_daemon.runtime.masking import mask
from codemode_daemon.servers.registry import Registry
from codemode_daemon.skills.library import FORMAT, MAX_DRAFTS, Author, Header, Library, Stored
from codemode_daemon.skills.outline import outline_of


class SkillOperations:
    def __init__(self, library: Library, registry: Registry) -> None:
        self._library = library
        self._registry = registry

    @handles(ops.SaveSkill, Role.SANDBOX)
    async def save(self, op: ops.SaveSkill, caller: Caller) -> Skill:
        """Save a function as a skill: accepted if a person wrote it, and otherwise as a draft of its author's."""
        outline, author, who = outline_of(op.source), _author(caller), caller.identity
        if outline.name in ("save", "list") or outline.name.startswith("_") or len(outline.name.encode()) > 100:
            raise McpArgumentError(f"A skill cannot be called `{outline.name[:100]}`. Rename the function.")
        if mask(op.source) != op.source:
            raise McpArgumentError(f"`{outline.name}` holds a secret, and was not saved. Make that a parameter.")
        if author and len(self._library.own(author).keys() - {outline.name}) >= MAX_DRAFTS:
            raise McpArgumentError(f"You have {MAX_DRAFTS} skills. Ask a person to `codemode skills remove` some.")
        labels = sorted(caller.client.guards.received) if author else []
        header = Header(FORMAT, who.user, who.profile, who.role is Role.SANDBOX, labels)
        for server_name, tool_name in outline.calls:
            with contextlib.suppress(McpError):
                server = caller.client.access.find(server_name)
                tool = caller.client.access.tool(server, tool_name).real
                header.tools.setdefault(server.name, {})[tool.name] = _digest(server.name, tool)
        return self._skill(self._library.write(author, outline.name, header, op.source), caller)

    @handles(ops.LoadSkill, Role.SANDBOX)
    async def load(self, op: ops.LoadSkill, caller: Caller) -> str:
        """Return the source of a skill that the caller may run, and give the caller its labels."""
        author = _author(caller)
        known = self._library.callable_by(author)
        if path := known.get(op.name):
            stored = self._library.read(path)
            if stored.header.sandboxed and not stored.accepted and caller.identity.role is not Role.SANDBOX:
                raise McpPermissionError(
                    f"`{op.name}` was written in a sandbox, and this kernel has none. "
                    "A person must first run `codemode skills accept`."
                )
            await caller.client.guards.receive(stored.header.labels)
            return stored.source
        if author is None and any(path.stem == op.name for path in self._library.all_paths()):
            raise McpPermissionError(
                f"An agent wrote `{op.name}`, and nobody has accepted it. Read it with "
                f"`{self._registry.command('skills', 'show', op.name)}`, then run `codemode skills accept`."
            )
        advice = names.suggestion(op.name, known) or " `await agent.skills.list()` names those that there are."
        raise McpNotFoundError(f"There is no skill `{op.name[:100]}`.{advice}")

    @handles(ops.NameSkills, Role.SANDBOX)
    async def name_skills(self, op: ops.NameSkills, caller: Caller) -> list[str]:
        return sorted(self._library.callable_by(_author(caller, for_cells=op.for_cells)))

    def for_cells_of(self, caller: Caller) -> list[Skill]:
        return self._readable(self._library.callable_by(_author(caller, for_cells=True)).values(), caller)

    @handles(ops.ListSkills, Role.OWNER)
    async def list_skills(self, op: ops.ListSkills, caller: Caller) -> list[Skill]:
        return self._readable(self._library.all_paths(), caller)

    @handles(ops.AcceptSkill, Role.OWNER)
    async def accept(self, op: ops.AcceptSkill, caller: Caller) -> None:
        """Accept a draft: store it as everyone's skill, without its labels, and delete the draft."""
        stored = self._as_listed(op.skill)
        self._library.write(None, op.skill.name, msgspec.structs.replace(stored.header, labels=[]), stored.source)
        if not stored.accepted:
            stored.path.unlink()

    @handles(ops.RemoveSkill, Role.OWNER)
    async def remove(self, op: ops.RemoveSkill, caller: Caller) -> None:
        self._as_listed(op.skill).path.unlink()

    def _as_listed(self, skill: Skill) -> Stored:
        """Read a skill's file, and raise unless it still has the source that the person was shown."""
        stored = self._library.read(Path(skill.path)) if Path(skill.path) in self._library.all_paths() else None
        if stored is None or stored.source != skill.source:
            raise McpArgumentError(f"`{skill.name}` has just been changed or removed. Look at it again.")
        return stored

    def _readable(self, files: Iterable[Path], caller: Caller) -> list[Skill]:
        """Read the skills in these files. One that cannot be read gives a notice, and is skipped."""
        skills = []
        for path in files:
            try:
                skills.append(self._skill(self._library.read(path), caller))
            except McpConfigError as error:
                caller.client.notices.add(error.args[0], once=path)
        return skills

    def _skill(self, stored: Stored, caller: Caller) -> Skill:
        """Describe a stored skill, with the tools that have changed since it was saved."""
        header, outline = stored.header, stored.outline
        digests = {(server, tool): digest for server, own in header.tools.items() for tool, digest in own.items()}
        changed = [key for key, digest in digests.items() if self._has_changed(*key, digest, caller)]
        return Skill(
            outline.name,
            outline.signature,
            outline.doc,
            stored.source,
            [".".join(pair) for pair in outline.calls],
            [".".join(pair) for pair in changed],
            stored.accepted,
            header.user,
            header.profile,
            header.labels,
            str(stored.path),
        )

    def _has_changed(self, name: str, tool: str, digest: str, caller: Caller) -> bool:
        """Return whether a tool that a skill calls is gone or has changed.

        It has not, if its server was never listed.
        """
        server = caller.client.access.servers().get(name)
        if server is None:
            return True
        listed = server.catalog.tools
        return listed is not None and digest not in (_digest(name, known) for known in listed if known.name == tool)


def _author(caller: Caller, *, for_cells: bool = False) -> Author | None:
    """Return whose drafts the caller uses, or None for a person, whose skills are accepted at once."""
    who = caller.identity
    return Author(who.user, who.profile) if for_cells or who.role < Role.HOST else None


def _digest(server: str, tool: McpTool) -> str:
    # As it is stored, so that a listing from before the daemon's restart compares equal.
    return hashlib.sha256(msgspec.json.encode(sealed(server, [tool]), order="sorted")).hexdigest()[:16]
