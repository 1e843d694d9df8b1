"""Reads and writes byte streams on an event loop. A stream is a socket, or a pipe to a child process."""

import sys

if sys.platform == "win32":
    from codemode.system.windows.streams import Selector, Stream, read_input, read_some, watcher_of, writer_to
else:
    from codemode.system.posix.streams import Selector, Stream, read_input, read_some, watcher_of, writer_to

__all__ = ["Selector", "Stream", "read_input", "read_some", "watcher_of", "writer_to"]
