import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from codemode.wire.frames import FrameError, FrameReader, Head, frame_start

JSON = st.recursive(
    st.none() | st.integers() | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=8,
)
FRAMES = st.lists(st.tuples(st.builds(Head, st.integers(0, 2**40), st.text(), JSON), st.binary()), max_size=4)


@given(FRAMES, st.integers(1, 50))
def test_frames_survive_any_cutting(frames, size):
    stream, reader = b"".join(frame_start(head, len(body)) + body for head, body in frames), FrameReader()
    assert [frame for at in range(0, len(stream), size) for frame in reader.feed(stream[at : at + size])] == frames


@given(st.binary())
def test_rubbish_yields_no_frame(rubbish):
    with contextlib.suppress(FrameError):
        assert FrameReader().feed(len(rubbish).to_bytes(4) + bytes(4) + b"x" + rubbish) == []


def test_an_oversized_frame_is_refused_by_its_first_bytes():
    with pytest.raises(FrameError):
        FrameReader().feed((2**30).to_bytes(4) + bytes(4))
