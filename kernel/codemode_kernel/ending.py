"""The end of a script under `codemode run`."""

import threading

from codemode_kernel import compat


def wait_for_threads() -> None:
    """Wait for the script's threads, as Python does. At the kernel's own exit they would lose their children first."""
    compat.finish_executors()
    while scripts := [thread for thread in threading.enumerate() if _is_the_scripts(thread)]:
        scripts[0].join()


def _is_the_scripts(thread: threading.Thread) -> bool:
    """Return whether a thread is one that the script started, and that Python would wait for at exit."""
    is_the_kernels = thread is threading.main_thread() or type(thread).__module__.startswith(("ipykernel", "IPython"))
    return not (thread.daemon or is_the_kernels)
