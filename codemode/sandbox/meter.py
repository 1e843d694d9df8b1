"""The limits that Linux does not apply: a sandbox's total memory, its processes under root, and unsized folders."""

from __future__ import annotations

import asyncio
import contextlib
import os
import re
from collections.abc import Iterator, Mapping

import psutil

from codemode.base.limits import MIB
from codemode.errors import McpConnectionError

_INTERVAL_S = 0.1
# Fifty sandboxes that do nothing would otherwise take a fifth of a core to watch.
_RESTING_INTERVAL_S = 0.5


class Meter:
    """Watches the sandbox that the process `pid` made, and ends it if it passes a limit."""

    def __init__(self, pid: int, memory_mb: int, max_processes: int, folder_bytes: Mapping[str, int]) -> None:
        self._memory_mb, self._max_processes = memory_mb, max_processes
        try:
            (self._first,) = psutil.Process(pid).children()
            # The sandbox's own /proc lists exactly its processes. It is opened before any cell has run.
            self._proc = self._open("/proc")
            self._folders = [(folder, self._open(folder), limit) for folder, limit in folder_bytes.items()]
        except (OSError, ValueError, psutil.Error) as error:
            raise McpConnectionError(f"Cannot watch the sandbox's limits: {error}. Try `codemode doctor`.") from error
        self.verdict: str | None = None
        self._interval_s = _RESTING_INTERVAL_S
        self._look_later()

    def _look_later(self) -> None:
        self._timer = asyncio.get_running_loop().call_later(self._interval_s, self.inspect)

    @contextlib.contextmanager
    def closely(self) -> Iterator[None]:
        """Look more often, while a cell runs."""
        self._timer.cancel()
        self._interval_s = _INTERVAL_S
        self._look_later()
        try:
            yield
        finally:
            self._interval_s = _RESTING_INTERVAL_S

    def _open(self, folder: str) -> int:
        return os.open(f"/proc/{self._first.pid}/root{folder}", os.O_RDONLY)

    def inspect(self) -> None:
        """Check the limits now: kill the sandbox if it has passed one, and otherwise schedule the next check."""
        self._timer.cancel()
        self.verdict = self.verdict or self._excess()
        if self.verdict:
            # When the first process of a namespace ends, Linux ends all the others.
            with contextlib.suppress(psutil.Error):
                self._first.kill()
        else:
            self._look_later()

    def _excess(self) -> str | None:
        """Say which limit the sandbox has passed, or return None."""
        pids = [name for name in os.listdir(self._proc) if name.isdigit()]
        if len(pids) > self._max_processes or self._total(pids, "status", "Threads") > self._max_processes:
            return f"it passed its limit of {self._max_processes} processes and threads (codemode.sandbox.maxProcesses)"
        for folder, descriptor, limit in self._folders:
            usage = os.fstatvfs(descriptor)  # type: ignore[attr-defined, unused-ignore]
            if (usage.f_blocks - usage.f_bfree) * usage.f_frsize > limit:
                return f"it put more than {limit // MIB} MB in {folder} (a quarter of codemode.sandbox.memoryMb)"
        limit_kb = self._memory_mb * 1024
        resident = self._total(pids, "status", "VmRSS")
        # Forked processes share pages. The exact figure is slow to read, so it only confirms the quick one.
        if resident > limit_kb and sum(map(self._own_share_kb, pids)) > limit_kb:
            return f"it passed its memory limit of {self._memory_mb} MB (codemode.sandbox.memoryMb)"
        return None

    def _own_share_kb(self, pid: str) -> int:
        return self._total([pid], "smaps_rollup", "Pss") or self._total([pid], "status", "VmRSS")

    def _total(self, pids: list[str], file: str, field: str) -> int:
        """Add up one field of a /proc file over these processes."""
        total = 0
        for pid in pids:
            with (
                contextlib.suppress(OSError),
                open(
                    f"{pid}/{file}", "rb", opener=lambda path, flags: os.open(path, flags, dir_fd=self._proc)
                ) as opened,
            ):
                found = re.search(rf"^{field}:\s*(\d+)".encode(), opened.read(), re.MULTILINE)
                total += int(found[1]) if found else 0
        return total

    def close(self) -> None:
        self._timer.cancel()
        os.close(self._proc)
        for _, descriptor, _ in self._folders:
            os.close(descriptor)
