"""The end of a script under `codemode run`."""

import threading


def wait_for_threads() -> None:
    """As Python does at exit. Left to the kernel's own exit, threads would first lose their child processes."""
    # Executors register these, to finish their queues and let their idle workers go.
    for hook in reversed(getattr(threading, "_threading_atexits", [])):
        hook()
    while scripts := [thread for thread in threading.enumerate() if _is_the_scripts(thread)]:
        scripts[0].join()


def _is_the_scripts(thread: threading.Thread) -> bool:
    is_the_kernels = thread is threading.main_thread() or type(thread).__module__.startswith(("ipykernel", "IPython"))
    return not (thread.daemon or is_the_kernels)
