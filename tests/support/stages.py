"""Stands in for what surrounds a stage, so that it can be run in this process: a caller, a store and a server."""

import asyncio
import json
from pathlib import Path
from types import SimpleNamespace

import msgspec

from codemode.config.models import Profile, ServerEntry
from codemode.values import McpTool
from codemode_daemon.calls import replies
from codemode_daemon.calls.clock import Clock
from codemode_daemon.calls.journal import JournalEntry
from codemode_daemon.calls.stage import Call, Context, Target
from codemode_daemon.clients.client import Client
from codemode_daemon.clients.notices import Notices
from codemode_daemon.policy.exposure import ExposedTools, Grants
from codemode_daemon.policy.guards import GuardState
from codemode_daemon.policy.identity import Identity, Role
from codemode_daemon.servers.pace import Pace
from codemode_daemon.servers.slots import Slots

CALL = Call("s", "write", "tools/call", {"row": "a"})


class MemoryStore:
    path, last_journal_number, keeps_writes = Path("state.db"), 0, True

    def get(self, kind, name, form):
        return None

    def put(self, kind, name, value):
        pass

    def write_soon(self):
        pass

    async def flush(self):
        return self.keeps_writes


class FakeCaller:
    def __init__(self, profile=None, access=None, store=None):
        self.identity, self.environ = Identity("id", "tester", profile, Role.OWNER), {}
        guards = GuardState(store or MemoryStore(), "id")
        self.client = Client(self.identity, Path(), access, guards, Notices(), Notices())
        self.done, self.connected = False, True
        self.room, self.events, self.failures = True, [], asyncio.Queue()
        self.emit, self.fail = self.events.append, self.failures.put_nowait

    def has_room(self, size):
        return self.room

    def follow(self, task):
        self.task = task


def exposed(tools=("write",), *, rules=None, guards=None, **entry):
    """Tools of the server `s`, under a profile if that has `rules` or `guards`."""
    profile = Profile.model_validate({"tools": rules or {"s.*": {}}, "guards": guards or []})
    grants = Grants(profile, ["s"]) if rules or guards else None
    listed = [McpTool(it) if isinstance(it, str) else it for it in tools]
    return ExposedTools("s", ServerEntry.model_validate({"command": "x", **entry}), grants, listed)


def context_for(caller=None, tool=None, server=None, **entry):
    """As the stages before have left it. Make it in the task that will use it."""
    context = Context(caller or FakeCaller())
    context.resolved = CALL
    context.entry = JournalEntry(1, "id", 0, "tester", "s", "write", [])
    server = server or SimpleNamespace(connection=None, name="s", slots=Slots(), pace=Pace())
    context.target = Target(
        server, tool or exposed().by_name["write"], ServerEntry.model_validate({"command": "x", **entry}), True
    )
    context.clock = Clock(60_000, 60_000)
    return context


def reply(**result):
    return replies.read("s.write", msgspec.Raw(json.dumps(result).encode()))


def answering(*outcomes):
    """The rest of a pipeline, which gives or raises each outcome in turn. Its `calls` are what reached it."""

    async def send(call, context):
        send.calls.append(call)
        outcome = outcomes[len(send.calls) - 1]
        if isinstance(outcome, BaseException):
            raise outcome
        return outcome

    send.calls = []
    return send
