import asyncio
import socket

from codemode_daemon.runtime.loop import new_loop


def test_a_loop_that_is_kept_busy_still_reads():
    async def turns_until_read():
        ours, theirs = socket.socketpair()
        with ours, theirs:
            read, turns = asyncio.Event(), 0
            asyncio.get_running_loop().add_reader(ours, read.set)
            await asyncio.sleep(0.001)
            theirs.send(b"x")
            while not read.is_set():
                turns += 1
                await asyncio.sleep(0)
            asyncio.get_running_loop().remove_reader(ours)
            return turns

    with asyncio.Runner(loop_factory=new_loop) as runner:
        assert runner.run(turns_until_read()) <= 3
