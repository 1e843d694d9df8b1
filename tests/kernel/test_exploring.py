import os
import subprocess
import sys

import pytest

from support.project import eventually

PAINT = "studio.paint_wall"


@pytest.mark.parametrize(
    ("typed", "completed"),
    [
        ("agent.mcp.my", ["agent.mcp.my_studio"]),
        ("x = await agent.mcp.shop.fi", ["x = await agent.mcp.shop.find_books"]),
        ("agent.sync.mcp.shop.get|(1)", ["agent.sync.mcp.shop.get_book(1)"]),
        ("print(1)\nfor b in (await studio.paintW", [f"print(1)\nfor b in (await {PAINT}"]),
        ('agent.mcp["my', ['agent.mcp["my-studio"']),
        ("agent.servers['sh|']", ["agent.servers['shop']"]),
        ('agent.mcp.server("my-studio")["ca', ['agent.mcp.server("my-studio")["call"']),
        ('studio.call("pai', ['studio.call("paint-wall"']),
        (f"{PAINT}.with", [f"{PAINT}.with_options"]),
        (
            f"await {PAINT}('red', dry=f(1, 2), ",
            [f"await {PAINT}('red', dry=f(1, 2), {k}=" for k in ("finishes", "frame")],
        ),
        (f"{PAINT}.with_options(check=False)(\n  col", [f"{PAINT}.with_options(check=False)(\n  colour="]),
        (f"{PAINT}(colour=", [f'{PAINT}(colour="red"', f'{PAINT}(colour="green"']),
        (f"{PAINT}('g", [f"{PAINT}('green'"]),
        (f'{PAINT}(finishes=["matt", "g|"])', [f'{PAINT}(finishes=["matt", "gloss"])']),
        (f"{PAINT}(dry=T", [f"{PAINT}(dry=True"]),
        (f"{PAINT}(colour=asyncio.gath", [f"{PAINT}(colour=asyncio.gather"]),
        ("agent.mcp.nowhere.", [f"agent.mcp.nowhere.{name}" for name in ("call", "name", "tools")]),
    ],
)
def test_completion(nb, typed, completed):
    assert nb.complete(typed) == completed


def test_completion_starts_no_server_that_it_knows_and_waits_for_none(nb):
    nb.run("await agent.servers['shop'].disconnect()")
    assert nb.complete("agent.mcp.shop.ord") == ["agent.mcp.shop.order"]
    assert nb.complete("agent.mcp.silent.t") == ["agent.mcp.silent.tools"]
    statuses = "{s.name: s.status for s in (await agent.mcp.list()).servers if s.name != 'my-studio'}"
    eventually(lambda: nb.run(statuses).value == "{'shop': 'idle', 'silent': 'connecting'}")


def test_every_kind_of_help_shows_the_same(nb):
    paged = nb.run(f"{PAINT}?").reply["payload"][0]["data"]["text/plain"]
    assert paged.startswith('await agent.mcp.my_studio.paint_wall(\n    colour: Literal["red", "green"],')
    assert '"width": int  (required)' in paged
    assert nb.run('agent.mcp["my-studio"]["paint-wall"]?').reply["payload"][0]["data"]["text/plain"] == paged
    for typed in ("await studio.pai|nt_wall()", "await agent.mcp['my-studio'].paint_wall(colour='red', |)"):
        assert nb.tooltip(typed) == {"text/plain": paged}
    assert nb.run(PAINT).value == paged
    for tool in (PAINT, "agent.sync.mcp.my_studio.paint_wall"):
        assert '"width": int  (required)' in nb.run(f"help({tool})").stream("stdout")
        parameters = nb.run(f"import inspect; list(inspect.signature({tool}).parameters)").value
        assert parameters == "['colour', 'finishes', 'frame', 'dry']"
    assert "Return the number of items" in nb.tooltip(f"{PAINT}(len(|")["text/plain"]


def test_help_for_a_server_and_for_a_slip(nb):
    assert "get_book(id: int)" in nb.run("agent.mcp.shop?").reply["payload"][0]["data"]["text/plain"]
    assert "Did you mean `paint-wall`" in nb.run("studio.pain_wall").value
    assert "\n\nPaint the wall." in nb.run("await agent.describe('my-studio.paint-wall')").value
    assert "call_()" in nb.run("studio").value


def test_view_image_shows_an_image_or_says_that_there_is_none(nb):
    assert "image/png" in nb.run("agent.view_image(await studio.picture())").of("display_data")[0]["data"]
    assert "no image" in nb.run("agent.view_image(await studio.row(1))").traceback


def test_stubs_let_mypy_catch_a_wrong_argument(nb, tmp_path):
    (tmp_path / "script.py").write_text("""\
from codemode import agent
async def main() -> str:
    await agent.mcp.my_studio.paint_wall("red", frame={"width": 1})
    await agent.mcp.my_studio.paint_wall({"colour": "red"}, {"timeout_ms": 1})
    await agent.mcp.not_in_the_stubs.anything(x=1)
    await agent.mcp.my_studio.paint_wall(colour="blue")  # wrong
    await agent.mcp.my_studio.paint_wall("red", frame={"width": "1"})  # wrong
    await agent.mcp.my_studio.row.with_options(timeout_ms=1)(m=1)  # wrong
    await agent.mcp.my_studio.pain_wall()  # wrong
    return (await agent.mcp.my_studio.row.map([{"n": 1}]))[0].text
""")
    nb.project.cli("stubs", "my-studio", "--folder", tmp_path)
    command = [sys.executable, "-m", "mypy", "--strict", "--cache-dir", os.devnull, "script.py"]
    # Reading every library behind codemode would take ten times as long.
    followed = "codemode,codemode.client.*,codemode.values,codemode.results.tool_result,codemode_stubs,msgspec.*"
    (tmp_path / "mypy.ini").write_text(f"[mypy]\nfollow_imports = skip\n[mypy-{followed}]\nfollow_imports = silent\n")
    report = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    assert {line.split(": error")[0] for line in report.splitlines() if ": error" in line} == {
        f"script.py:{number}" for number in (6, 7, 8, 9)
    }, report
