import asyncio
import re

import nbclient
import nbformat
import pytest

from codemode import McpArgumentError, McpConfigError, Repl
from support.office import lines, office, shared_repl
from support.project import alive, eventually
from support.system import kill


@pytest.fixture(scope="module")
def folder(shared_project):
    return shared_project.write({"office": office(shared_project.root)}).root


@pytest.fixture(scope="module")
def cells(folder):
    with shared_repl(sandbox="off") as cells:
        yield cells


def test_a_cell_gives_its_text_images_and_calls_and_keeps_its_variables(cells):
    cell = cells.run("r = await agent.mcp.office.photo()\nprint('taken', end='')\nagent.view_image(r)")
    assert cell.ok and cell.text.startswith("taken")
    assert [(image.mime_type, image.data[1:4]) for image in cell.images] == [("image/png", b"PNG")]
    assert [(call.server, call.tool, call.outcome) for call in cell.calls] == [("office", "photo", "ok")]
    again = cells.run("len(r.content)")
    assert (again.text, again.calls, again.images) == ("1", [], [])


def test_a_large_value_passes_whole_between_tools(cells):
    code = "big = await agent.mcp.office.dump(300_000)\n(await agent.mcp.office.measure(big.text)).data"
    assert cells.text(code) == "300000"


def test_long_output_keeps_its_ends_and_its_advice_shows_the_rest(cells):
    text = cells.text("print(''.join(f'{n:09}\\n' for n in range(300_000)), end='')")
    assert len(text) < 10_400 and text.startswith("000000000\n") and text.endswith("000299999")
    assert "2,990,000 characters left out" in text
    assert cells.text(re.search(r"print\(_output\[.*?\]\)", text)[0]).startswith("000000600\n")


def test_odd_output_costs_nothing_else(cells):
    assert cells.text("import sys\nsys.stdout.close()\nprint('a\\ud800', '\\x1b[31mred')") == "a? red"


def test_half_a_line_of_one_stream_is_not_joined_to_the_other(cells):
    assert cells.text("import sys; print(1, end='', file=sys.stderr, flush=True); print(2)") == "1\n2"


def test_a_huge_error_is_cut_too(cells):
    error = cells.error("raise ValueError('x' * 3_000_000)")
    assert len(error.message) < 6000 and len(error.traceback) < 6000


def test_a_cell_that_prints_then_raises_gives_both_with_only_its_own_lines(cells):
    cell = cells.run("print('before')\nawait agent.mcp.office.fail()")
    assert (cell.text, cell.error.name) == ("before", "McpToolError")
    assert "line 2: await agent.mcp.office.fail()" in cell.error.traceback and "out of toner" in cell.error.message
    assert "\x1b" not in cell.error.traceback and ".py" not in cell.error.traceback


def test_an_error_in_a_task_group_is_shown(cells):
    error = cells.error(
        "import asyncio\nasync with asyncio.TaskGroup() as g:\n  g.create_task(agent.mcp.office.fail())"
    )
    assert "out of toner" in error.traceback


def test_nothing_waits_for_a_keyboard_or_misses_the_output(cells):
    assert "Nobody can type" in cells.error("input()").message
    reader = """import os, subprocess, sys
!"{sys.executable}" -c "import sys; sys.stdin.read()"
subprocess.run([sys.executable, "-c", "import sys; sys.stdin.read()"])
_ = os.write(1, b"raw")"""
    assert cells.text(reader) == "raw"
    assert cells.error("kept = 1\nexit()").name == "SystemExit"
    assert cells.text("kept") == "1"


@pytest.mark.parametrize(
    ("code", "fix"),
    [
        ("agent.mcp.office.list_tickets().data", "await"),
        ("agent.search('x')[0]", "Add `await`"),
        ("(await agent.mcp.office.list_tickets()).text['title']", "`.data`"),
        ("(await agent.mcp.office.list_tickets())[0]", ".data"),
        ("from mcp_tools import office", "import nothing"),
        ("import office", "agent.mcp.office.<tool>"),
        ("import asyncio; main = asyncio.sleep(0); main.close(); asyncio.run(main)", "await main()"),
        ("(await agent.mcp.office.list_tickets()).content[0].text", "blocks are dicts"),
        ("await agent.office.photo()", "Servers are on `agent.mcp`"),
        ("await agent.mcp.office.list-tickets()", "as `_`"),
        ("await (await agent.mcp.office.list_tickets())", "drop the second `await`"),
        ("await agent.mcp.office.tickets()", "Did you mean `list_tickets`"),
        ("csv.reader", "import csv"),
        ("print(1", "line 1"),
    ],
)
def test_a_common_mistake_gets_its_fix(cells, code, fix):
    error = cells.error(code)
    assert fix in error.traceback and "\x1b" not in error.traceback


@pytest.mark.parametrize(
    ("call", "name", "said"),
    [
        ("agent.mcp.ofice.photo()", "McpNotFoundError", "Did you mean `office`"),
        ("agent.mcp.office.list_tikets()", "McpNotFoundError", "Did you mean `list_tickets`"),
        ("agent.mcp.office.dump(sise=1)", "McpArgumentError", "dump(size: int)"),
    ],
)
def test_a_slip_blocks_the_cell_before_its_first_write(cells, folder, call, name, said):
    cell = cells.run(f"await agent.mcp.office.record('x', book='blocked')\nawait {call}")
    assert (cell.error.name, cell.calls, lines(folder / "blocked")) == (name, [], [])
    assert said in cell.error.message and "line 2" in cell.error.traceback


def test_an_unknown_tool_blocks_only_if_no_call_could_unlock_it(cells):
    assert cells.run("print('ran')\nawait agent.mcp.office.vault()").text == ""
    assert (
        cells.text("await agent.mcp.office.unlock('vault')\nprint((await agent.mcp.office.vault()).text)") == "opened"
    )
    cells.text("await agent.mcp.office.unlock('cellar')")
    assert cells.text("print((await agent.mcp.office.cellar()).text)") == "opened"


@pytest.mark.parametrize("stuck", ["while True: print('x' * 5000)", "await agent.mcp.office.hold('never')"])
def test_a_timeout_interrupts_and_keeps_the_variables(cells, stuck):
    cells.text("marker = 7")
    cell = cells.run(stuck, timeout_ms=1000)
    assert cell.error.name == "TimeoutError" and "variables are kept" in cell.error.message
    assert len(cell.text) < 10_400
    assert cells.text("marker") == "7"


def test_concurrent_cells_queue_in_order(cells):
    async def together():
        first = "import asyncio\nawait asyncio.sleep(0.05)\norder = ['first']"
        return await asyncio.gather(cells.repl.run(first), cells.repl.run("order + ['second']"))

    assert [cell.text for cell in cells.wait(together())] == ["", "['first', 'second']"]


def test_a_question_comes_with_the_line_that_answers_it(cells):
    error = cells.error("await agent.mcp.office.order('tea')")
    assert "Which size?" in error.message and "_question" in error.traceback
    answer = "{_question.requests[0].id: {'action': 'accept', 'content': {'size': 'small'}}}"
    assert cells.text(f"print((await _question.retry({answer})).text)") == "small tea"


def test_a_cell_that_ignores_interrupts_costs_the_kernel(cells):
    error = cells.error(
        "import signal\nsignal.signal(signal.SIGINT, signal.SIG_IGN)\nwhile True: pass", timeout_ms=1500
    )
    assert "variables are gone" in error.message
    assert cells.error("signal").name == "NameError"


def test_a_dead_kernel_is_replaced_and_its_children_go_with_it(cells):
    sleeper = "[sys.executable, '-c', 'import time; time.sleep(600)']"
    child = int(cells.text(f"import os, subprocess, sys\nsubprocess.Popen({sleeper}).pid"))
    assert "variables are gone" in cells.error("os._exit(3)").message
    eventually(lambda: not alive(child))
    kernel = int(cells.text("import os\nos.getpid()"))
    kill(kernel)
    eventually(lambda: not alive(kernel))
    assert cells.text("2 + 2").splitlines() == [
        "[The kernel had died. The kernel was restarted, so all variables are gone.]",
        "4",
    ]


def test_cells_carry_on_after_the_daemon_restarts(cells, shared_project):
    cells.text("word = 'four'\nawait agent.mcp.office.measure(word)")
    shared_project.stop_daemon()
    assert cells.text("(await agent.mcp.office.measure(word)).data") == "4"


def test_bad_arguments_are_refused(cells):
    with pytest.raises(McpArgumentError, match="timeout_ms"):
        cells.run("1", timeout_ms=-1)
    with pytest.raises(McpConfigError, match="sandbox"):
        Repl(sandbox=True)


def test_the_transcript_is_valid_after_each_cell_and_runs_again(folder):
    path = folder / "work" / "transcript.ipynb"
    with shared_repl(sandbox="off", transcript=path) as cells:
        for number, code in enumerate(
            [
                "n = (await agent.mcp.office.measure('abc')).data\nagent.view_image(await agent.mcp.office.photo())",
                "await agent.mcp.office.record('x', book='replay')\nawait agent.mcp.office.phota()",
                "1 / 0",
                "print(n); import sys; print('careful', file=sys.stderr); n + 1",
            ],
            1,
        ):
            cells.run(code)
            notebook = nbformat.read(path, as_version=4)
            nbformat.validate(notebook)
            assert len(notebook.cells) == number
        workdir = cells.repl.workdir
    assert not workdir.exists()
    assert "image/png" in notebook.cells[0].outputs[-1].data
    printed, warned, value = notebook.cells[-1].outputs
    assert (printed.name, warned.name, warned.text) == ("stdout", "stderr", "careful\n")
    assert (value.output_type, value.data["text/plain"]) == ("execute_result", "4")
    assert nbclient.execute(notebook).cells[-1].outputs[0].text == "3\n"
    assert lines(folder / "replay") == []
    with shared_repl(sandbox="off", transcript=path):
        assert len(nbformat.read(path, as_version=4).cells) == 5


def test_the_transcript_keeps_what_others_write_to_it(folder):
    path = folder / "both.ipynb"
    with shared_repl(sandbox="off", transcript=path) as one, shared_repl(sandbox="off", transcript=path) as other:
        one.run("1")
        stale = nbformat.read(path, as_version=4)
        other.run("2")
        stale.cells.append(nbformat.v4.new_markdown_cell("A note"))
        nbformat.write(stale, path)
        other.run("3")
        one.run("4")
        assert [cell.source for cell in nbformat.read(path, as_version=4).cells] == ["1", "A note", "2", "3", "4"]
        path.write_text("{half")
        one.run("5")
    assert len(nbformat.read(path, as_version=4).cells) == 6


def test_a_failed_cell_lists_the_calls_that_are_still_under_way(cells, folder):
    cell = cells.run("""
import asyncio
holding = asyncio.Event()
held = asyncio.ensure_future(agent.mcp.office.hold.with_options(on_progress=lambda *_: holding.set())("late.gate"))
await holding.wait()
await agent.mcp.office.fail()""")
    assert [(call.tool, call.outcome) for call in cell.calls] == [("hold", "unknown"), ("fail", "error")]
    (folder / "late.gate").touch()
    assert cells.text("(await held).text") == "'released'"


async def test_a_file_that_is_no_notebook_is_not_overwritten(folder):
    (folder / "notes.txt").write_text("mine")
    with pytest.raises(McpConfigError, match="not a notebook"):
        async with Repl(sandbox="off", transcript=folder / "notes.txt"):
            pass
    assert lines(folder / "notes.txt") == ["mine"]
