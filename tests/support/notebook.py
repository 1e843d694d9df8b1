"""A real kernel, driven as a frontend drives one."""

import re
import socket
import subprocess
import threading
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from jupyter_client.manager import KernelManager

from codemode.system.scratch import remove_scratch, scratch_folder
from support.servers import sdk_server
from support.system import WINDOWS

ROOT = Path(__file__).parents[2]
SHOP = sdk_server(ROOT / "examples" / "bookshop.py")
STUDIO = sdk_server(Path(__file__).with_name("studio_server.py"))
DEADLINE_S = 60


@dataclass
class Cell:
    reply: dict = field(default_factory=dict)
    messages: list = field(default_factory=list)
    prompts: list = field(default_factory=list)

    def of(self, *kinds):
        return [message["content"] for message in self.messages if message["msg_type"] in kinds]

    def stream(self, name):
        return "".join(content["text"] for content in self.of("stream") if content["name"] == name)

    @property
    def value(self):
        assert self.reply["status"] == "ok", self.traceback
        return self.of("execute_result")[-1]["data"]["text/plain"]

    @property
    def traceback(self):
        return re.sub(
            r"\x1b\[[0-9;]*m", "", "\n".join(line for error in self.of("error") for line in error["traceback"])
        )


def names_a_file(traceback):
    """Whether it shows a frame from outside the cells, which IPython 7 names as if they were files."""
    return ".py" in re.sub(r"[/\\]ipykernel_\d+[/\\]\d+\.py", "", traceback)


class Notebook:
    def __init__(self, project, kernel="codemode"):
        self.project = project
        # Not TCP if it can be helped, where another test can take a port between its choice and the kernel's start.
        self._sockets = scratch_folder()
        address = {} if WINDOWS else {"transport": "ipc", "ip": str(self._sockets / "k")}
        self.manager = KernelManager(kernel_name=kernel, **address)
        self.manager.start_kernel(cwd=project.folder, env=project.env)
        self.client = self.manager.client()
        self.client.start_channels()
        self.client.wait_for_ready(DEADLINE_S)

    def run(self, code, answers=None, interrupt_at=None, on=None):
        """`answers` are typed at prompts. The kernel is interrupted once an output holds `interrupt_at`.

        `on` maps other such texts to what is done then.
        """
        cell = Cell()
        actions = dict(on or {}) | ({interrupt_at: self.manager.interrupt_kernel} if interrupt_at else {})

        def on_output(message):
            cell.messages.append(message)
            for text in list(actions):
                if message["msg_type"] != "execute_input" and text in str(message["content"]):
                    actions.pop(text)()

        def on_prompt(message):
            cell.prompts.append(message["content"]["prompt"])
            # End of input, so that a prompt too many fails one test rather than blocking the shared kernel.
            self.client.input(answers.pop(0) if answers else "\x04")

        try:
            cell.reply = self.client.execute_interactive(
                code,
                allow_stdin=answers is not None,
                stop_on_error=False,
                timeout=DEADLINE_S,
                output_hook=on_output,
                stdin_hook=on_prompt,
            )["content"]
        except TimeoutError:
            # Or every later test of a shared kernel would wait out its own deadline.
            self.restart()
            raise
        return cell

    def restart(self):
        self.manager.restart_kernel(now=True)
        self.client.wait_for_ready(DEADLINE_S)

    def complete(self, code):
        """What the cell could become. The cursor is at `|`, or at the end."""
        before, _, after = code.partition("|")
        code = before + after
        reply = self.client.complete(code, len(before), reply=True, timeout=DEADLINE_S)["content"]
        return [code[: reply["cursor_start"]] + match + code[reply["cursor_end"] :] for match in reply["matches"]]

    def tooltip(self, code):
        before, _, after = code.partition("|")
        return self.client.inspect(before + after, len(before), reply=True, timeout=DEADLINE_S)["content"]["data"]

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.client.stop_channels()
        self.manager.shutdown_kernel(now=True)
        remove_scratch(self._sockets)


@contextmanager
def jupyter_server(project, command, port_option, **env):
    """Runs a Jupyter application on loopback, and gives its host and port once it listens."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with subprocess.Popen(
        [*command, f"{port_option}={port}"],
        cwd=project.folder,
        env=project.env | {"JUPYTER_CONFIG_DIR": str(project.root / "jupyter-config")} | env,
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        try:
            said = ""
            while not (address := re.search(r"http://(127\.0\.0\.1:\d+)", said)):
                line = process.stderr.readline()
                assert line, said
                said += line
            threading.Thread(target=lambda: list(process.stderr), daemon=True).start()
            yield address[1]
        finally:
            process.terminate()
            process.wait(DEADLINE_S)
