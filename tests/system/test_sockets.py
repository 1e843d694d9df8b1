"""Connections between our processes, on whichever system this is."""

import asyncio
import select
import socket

import pytest

from codemode import McpConnectionError
from codemode.system.listener import Listener
from codemode.system.scratch import remove_scratch, scratch_folder
from codemode.system.sockets import dial
from codemode.system.startup import allow_many_descriptors
from codemode_daemon.runtime.loop import new_loop


@pytest.fixture
def path():
    yield (folder := scratch_folder()) / "socket"
    remove_scratch(folder)


async def test_a_listener_is_found_by_its_path_until_it_closes(path):
    assert dial(path) is None
    accepted = asyncio.Queue()
    listener = Listener(path, accepted.put_nowait)
    with await asyncio.to_thread(dial, path) as ours, await accepted.get() as theirs:
        ours.sendall(b"hello")
        theirs.setblocking(True)
        assert theirs.recv(5) == b"hello"
    listener.close()
    assert dial(path) is None


async def test_the_first_write_to_a_peer_that_has_gone_fails(path):
    listener = Listener(path, socket.socket.close)
    with await asyncio.to_thread(dial, path) as ours:
        await asyncio.to_thread(select.select, [ours], [], [])
        with pytest.raises(ConnectionError):
            ours.sendall(b"a call")
    listener.close()


async def test_a_pipe_that_another_user_owns_is_refused(path, monkeypatch):
    accepted = []
    listener = Listener(path, accepted.append)
    monkeypatch.setattr("codemode.system.windows.privacy.me", lambda: "S-1-5-21-1-2-3-4000")
    with pytest.raises(McpConnectionError, match="belongs to another user"):
        dial(path)
    listener.close()
    assert not accepted


def test_the_daemons_loop_waits_for_more_sockets_than_select_takes():
    async def last_one_is_heard(pairs):
        heard = asyncio.Event()
        for ours, _ in pairs:
            asyncio.get_running_loop().add_reader(ours, heard.set)
        pairs[-1][1].send(b"x")
        return await heard.wait()

    allow_many_descriptors()
    pairs = [socket.socketpair() for _ in range(600)]
    with asyncio.Runner(loop_factory=new_loop) as runner:
        assert runner.run(last_one_is_heard(pairs))
    for pair in pairs:
        for end in pair:
            end.close()
