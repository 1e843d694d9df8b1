import subprocess
import sys
import textwrap

import pytest
from mcp import Client, StdioServerParameters

from support.servers import quickly

EXPORT = [sys.executable, "-m", "codemode", "export"]

FILES = {
    "tools/maths.py": '''
        import os, subprocess, sys
        from os.path import join
        from _shared import LOADS
        print("importing")
        LOADS.append(1)

        def addNumbers(a: float, b: float = 1) -> float:
            """Add two numbers.

            Args:
                a: The first.
            """
            print("adding")
            os.write(1, b"raw\\n")
            subprocess.run([sys.executable, "-c", "import sys; print(sys.stdin.read(), end=str())"])
            return a + b

        async def rows(count, /, **extra):
            for n in range(count):
                yield {"n": n, **extra}

        async def later(): return "done"

        def setting() -> str:
            return f"{os.environ['MODE']} {len(LOADS)}"

        def leave() -> None:
            sys.exit("no luck")

        def opaque(lock: subprocess.Popen): ...
        def _private(): ...
    ''',
    "tools/words.py": """
        import maths
        __all__ = ["shout", "spell", "unknown"]
        def spell(text: "str") -> "OnlyForCheckers[str]":
            return list(text)
        def unknown(text: "OnlyForCheckers"): ...
        def shout(text: str) -> str:
            return text.upper()
        def whisper(): ...
    """,
    "tools/_shared.py": "LOADS = []\ndef hidden(): ...",
    "broken.py": "\n1 / 0",
    "script.py": """
        from functools import partial
        from codemode import serve_tools
        print("starting")
        def scale(value: int, factor: int) -> int:
            return value * factor
        schema = {"type": "object", "properties": {"who": {"type": "string"}}, "required": ["who"]}
        serve_tools([
            partial(scale, factor=2),
            {"name": "greet", "description": "Greets.", "handler": lambda who: f"hi {who}", "input_schema": schema},
            {"name": "whole", "handler": lambda arguments: arguments, "inputSchema": schema},
        ])
    """,
}


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "tools").mkdir()
    for name, text in FILES.items():
        (tmp_path / name).write_text(textwrap.dedent(text))
    return tmp_path


def connect(folder, command, *args, mode="auto"):
    return Client(StdioServerParameters(command=command, args=list(args), cwd=folder), mode=mode)


async def test_a_folder_of_functions_becomes_tools(folder):
    async with connect(folder, *EXPORT, "--env", "MODE=a=b") as client:
        tools = {tool.name: tool for tool in (await client.list_tools()).tools}
        assert list(tools) == ["add_numbers", "rows", "later", "setting", "leave", "shout", "spell"]
        assert tools["add_numbers"].description == "Add two numbers."
        assert tools["add_numbers"].input_schema["required"] == ["a"]
        assert tools["add_numbers"].input_schema["properties"]["a"] == {"type": "number", "description": "The first."}
        assert (await client.call_tool("add_numbers", {"a": 2})).structured_content == {"result": 3}
        assert (await client.call_tool("rows", {"count": 1, "x": 5})).content[0].text == '[{"n":0,"x":5}]'
        assert (await client.call_tool("later", {})).content[0].text == "done"
        assert tools["spell"].input_schema["properties"] == {"text": {"type": "string"}}
        assert (await client.call_tool("spell", {"text": "ab"})).structured_content == {"result": ["a", "b"]}
        for name, arguments, said in [
            ("leave", {}, "no luck"),
            ("add_numbers", {"a": "many"}, "a: Input should be a valid number"),
            ("add_numbers", {"a": 1, "c": 2}, "no parameter `c`"),
        ]:
            result = await client.call_tool(name, arguments)
            assert result.is_error and said in result.content[0].text
        assert (await client.call_tool("setting", {})).content[0].text == "a=b 1"


async def test_a_glob_and_a_choice_of_tools_for_a_legacy_host(folder):
    async with connect(folder, *EXPORT, "tools/*.py", "--tools", "addNumbers,shout", mode="legacy") as client:
        assert [tool.name for tool in (await client.list_tools()).tools] == ["add_numbers", "shout"]


def test_what_a_module_left_in_an_open_file_is_written_at_exit(folder):
    (folder / "logs.py").write_text("LOG = open('log', 'w')\nLOG.write('kept')\ndef note(text): LOG.write(text)")
    subprocess.run([*EXPORT, "logs.py"], cwd=folder, input="", check=True)
    assert (folder / "log").read_text() == "kept"


async def test_serve_tools_takes_functions_and_mappings(folder):
    async with connect(folder, *quickly("script.py")) as client:
        assert (await client.call_tool("scale", {"value": 4})).content[0].text == "8"
        assert (await client.call_tool("greet", {"who": "you"})).content[0].text == "hi you"
        assert (await client.call_tool("whole", {"who": "you"})).structured_content == {"who": "you"}
        assert "'who' is a required property" in (await client.call_tool("greet", {})).content[0].text


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["missing"], "no Python file at `missing`"),
        (["broken.py"], "broken.py, line 2: ZeroDivisionError"),
        (["--tools", "shuot"], "Did you mean `shout`"),
        (["--tools", "unknown"], "'OnlyForCheckers' is not defined. Import that at run time"),
        (["--env", "MODE"], "NAME=value"),
    ],
)
def test_a_mistake_is_named_and_stdout_stays_empty(folder, arguments, said):
    done = subprocess.run([*EXPORT, *arguments], cwd=folder, input="", capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (2, "")
    assert said in done.stderr and "Traceback" not in done.stderr
