"""What `CODEMODE_REPLAY` and `codemode run --record` give every Agent of a process."""

import functools
import os
from collections.abc import Sequence
from pathlib import Path

from codemode.client.interception import Interceptor
from codemode.system.environ import raw_environ, raw_name

REPLAY_VARIABLE = "CODEMODE_REPLAY"
_ENCODED = raw_name(REPLAY_VARIABLE)
_recorders: list[Interceptor] = []


def of_this_process() -> Sequence[Interceptor]:
    """Return the interceptors that apply to every Agent of this process: a replay from the environment,
    and recorders.
    """
    path = _ENCODED in raw_environ() and os.environ[REPLAY_VARIABLE]
    return [_player(path), *_recorders] if path else _recorders


@functools.cache
def _player(path: str) -> Interceptor:
    from codemode.client.offline.replay import Player

    return Player(Path(path).expanduser().absolute())


def record(path: str) -> None:
    from codemode.client.offline.recording import Recording

    Recording(_recorders, path)
