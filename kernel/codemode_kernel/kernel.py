"""The kernel: IPython's own, with the extension loaded before the first cell."""

import atexit
import importlib
import sys
from pathlib import Path
from typing import Any

from ipykernel.ipkernel import IPythonKernel
from ipykernel.kernelapp import IPKernelApp
from traitlets import Bool, Type

from codemode.base.version import __version__
from codemode.system.interrupts import wake_on_interrupts
from codemode_kernel.compat import spare_console_host
from codemode_kernel.shielding import shield_output

# While a cell runs, the builtin is replaced by `raw_input`.
_own_input = input


class CodemodeKernel(IPythonKernel):
    implementation = "codemode"
    implementation_version = __version__
    reads_stdin = Bool(False, help="`input()` reads the process's stdin, and asks no frontend.").tag(config=True)
    masks_prints = Bool(True, help="Off for a script, whose output may be another program's input.").tag(config=True)
    has_next_cell = Bool(True, help="Off where an error ends the run, so that no advice needs a cell.").tag(config=True)

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)  # type: ignore[no-untyped-call]
        assert self.shell
        self.shell.extension_manager.load_extension("codemode_kernel")
        spare_console_host(self)

    def raw_input(self, prompt: object = "") -> Any:
        return _own_input(prompt) if self.reads_stdin else super().raw_input(prompt)  # type: ignore[no-untyped-call]

    def do_history(self, *args: Any, **kwargs: Any) -> Any:
        """Answer a history request, with the current session's real number in place of IPython's 0."""
        # In a range IPython calls the current session 0, and elsewhere by its number, which the protocol expects.
        reply = super().do_history(*args, **kwargs)  # type: ignore[no-untyped-call]
        assert self.shell
        current = self.shell.history_manager.session_number
        reply["history"] = [(session or current, *rest) for session, *rest in reply["history"]]
        return reply


class KernelApp(IPKernelApp):
    kernel_class = Type(CodemodeKernel, klass=IPythonKernel).tag(config=True)
    debuggable = Bool(True, help="Offer the debugger, whose import is a fifth of the start.").tag(config=True)

    def init_sockets(self) -> None:
        """Open the sockets, but exit if Jupyter asks for encryption that this ipykernel lacks."""
        # The kernelspec that comes with the package cannot know which ipykernel it will meet.
        file = Path(self.abs_connection_file)
        if not self.has_trait("curve_secretkey") and file.is_file() and "curve_secretkey" in file.read_text():
            sys.exit("This ipykernel cannot encrypt. Upgrade it, or run `codemode kernel install` to tell Jupyter so.")
        super().init_sockets()  # type: ignore[no-untyped-call]

    def init_kernel(self) -> None:
        """Create the kernel without importing debugpy, which is slow, unless it is to be debuggable."""
        if not self.debuggable and "debugpy" not in sys.modules:
            # ipykernel looks for it once, here. A cell can still import it.
            sys.modules["debugpy"] = None  # type: ignore[assignment]
            importlib.import_module("ipykernel.debugger")
            del sys.modules["debugpy"]
        super().init_kernel()  # type: ignore[no-untyped-call]

    def start(self) -> None:
        """Run the kernel with our handling of interrupts and output, and stop its control thread afterwards."""
        wake_on_interrupts()
        shield_output(self.iopub_thread, sys.stdout, sys.stderr)
        # These run after the exit handlers of cells, whose output would be lost, and before the output thread stops.
        atexit.register(sys.stderr.flush)
        atexit.register(sys.stdout.flush)
        super().start()  # type: ignore[no-untyped-call]
        # On exit the output thread stops first. A control thread that is still flushing then waits 10 s for it.
        if self.control_thread and self.control_thread.is_alive():
            self.control_thread.stop()
            self.control_thread.join(5)

    def init_path(self) -> None:
        # -P kept a user's own codemode.py from shadowing us. We are imported now, and cells expect their folder,
        # in the place that IPython gives it: after the standard library.
        if "" not in sys.path and not self.ignore_cwd:
            places = (place for place, path in enumerate(sys.path) if path.endswith(("site-packages", "dist-packages")))
            sys.path.insert(next(places, 0), "")
