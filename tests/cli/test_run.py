import re
import subprocess
import sys

import nbformat
import pexpect
import pytest

from support.notebook import DEADLINE_S, SHOP
from support.system import INTERRUPTIBLE, press_ctrl_c


@pytest.fixture(scope="module")
def project(shared_project):
    return shared_project.write({"shop": SHOP})


def test_a_notebook_goes_on_after_a_cell_that_is_meant_to_fail(project):
    failing = nbformat.v4.new_code_cell("1 / 0", metadata={"tags": ["raises-exception"]})
    notebook = nbformat.v4.new_notebook(cells=[failing, nbformat.v4.new_code_cell("print('after')")])
    nbformat.write(notebook, project.folder / "tagged.ipynb")
    done = project.cli("run", "tagged.ipynb")
    assert "ZeroDivisionError" in done.stderr and done.stdout == "after\n"


def test_a_script_has_its_arguments_its_neighbours_and_its_exit_code(project):
    folder = project.folder / "scripts"
    folder.mkdir()
    (folder / "neighbour.py").write_text("CODE = 7")
    (folder / "main.py").write_text(
        "import sys, neighbour\nawait agent.mcp.shop.count_stock(0)\n"
        "print(sys.argv[1:], __name__, input(), sys.stdin.read())\nsys.exit(neighbour.CODE)"
    )
    done = project.cli("run", "scripts/main.py", "-c", "x", code=7, stdin="a line\npiped")
    assert (done.stdout, done.stderr) == (
        "['-c', 'x'] __main__ a line piped\n",
        f"shop.count_stock {'█' * 20} 8/8 · The Call of the Wild · done\n",
    )


@pytest.mark.parametrize(("ending", "code"), [("len('not shown')", 0), ("exit(3); print('too far')", 3)])
def test_a_scripts_threads_and_exit_handlers_finish(project, ending, code):
    (project.folder / "late.py").write_text(f"""
import atexit, concurrent.futures, subprocess, time
rows = open("rows.txt", "w")
def work(row):
    time.sleep(0.3)
    rows.write(subprocess.getoutput(f"echo {{row}}"))
pool = concurrent.futures.ThreadPoolExecutor(1)
for row in range(8 if {code} else 2):
    pool.submit(work, row)
atexit.register(lambda: print("tidied"))
{ending}
""")
    assert project.cli("run", "late.py", code=code).stdout == "tidied\n"
    assert (project.folder / "rows.txt").read_text() == ("01234567" if code else "01")


def test_a_reader_that_has_seen_enough_ends_the_run_quietly(project):
    command = [sys.executable, "-m", "codemode", "run", "-c", "while True: print(1, flush=True)"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        assert process.stdout.readline() == "1\n"
        process.stdout.close()
        assert process.stderr.read() == ""


def test_a_notebook_stops_at_the_cell_that_fails(project):
    sources = ["print('one')", "await agent.mcp.shop.get_book(99)", "print('three')"]
    nbformat.write(
        nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, sources))), project.folder / "n.ipynb"
    )
    done = project.cli("run", "n.ipynb", code=1)
    assert done.stdout == "one\n"
    assert re.search(r"---> 1 await .*no book 99", done.stderr, re.DOTALL)
    assert "\x1b" not in done.stderr


def test_what_cannot_be_run_is_named(project):
    (project.folder / "list.ipynb").write_text("[]")
    assert "not a script or a notebook" in project.cli("run", "list.ipynb", code=2).stderr
    assert "Cannot read none.py" in project.cli("run", "none.py", code=2).stderr
    assert "exit code 9" in project.cli("run", "-c", "import os; os._exit(9)", code=1).stderr


def test_running_does_not_trust_a_config_that_was_found(project):
    done = project.cli("run", "-c", "await agent.mcp.shop.get_book(1)", code=1, env={"CODEMODE_CONFIG": None})
    assert "McpPermissionError" in done.stderr


def test_on_a_terminal_input_is_asked_for(project):
    arguments = ["-m", "codemode", "run", "-c", "print(input('Name? ').upper())"]
    with pexpect.spawn(sys.executable, arguments, env=project.env, encoding="utf-8", timeout=DEADLINE_S) as terminal:
        terminal.expect_exact("Name? ")
        terminal.sendline("kim")
        assert "KIM" in terminal.read()


def test_ctrl_c_interrupts_the_cell(project):
    code = "import asyncio\ntry: print('waiting', flush=True); await asyncio.sleep(600)\nfinally: print('tidied')"
    command = [sys.executable, "-m", "codemode", "run", "-c", code]
    with subprocess.Popen(
        command, env=project.env, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **INTERRUPTIBLE
    ) as process:
        assert process.stdout.readline() == "waiting\n"
        press_ctrl_c(process)
        assert (process.communicate(timeout=DEADLINE_S)[0], process.returncode) == ("tidied\n", 130)


def test_a_log_gets_each_finished_bar_once(project):
    code = """
def listing(page=1):
    return [{"id": page}] if page <= 3 else []
with agent.fake({"s.first": listing, "s.second": listing}):
    for tool in (agent.mcp.s.first, agent.mcp.s.second, agent.mcp.s.first):
        await tool.pages()
        print("between", flush=True)
"""
    lines = project.write().cli("run", "-c", code).stderr.splitlines()
    assert sorted(line.split()[0] for line in lines if "done" in line) == [
        "s.first.pages",
        "s.first.pages",
        "s.second.pages",
    ]


def test_a_map_that_ends_a_script_says_how_far_it_got_and_offers_no_next_cell(project):
    stderr = project.cli("run", "-c", "await agent.map(lambda row: 1 / row, [1, 0, 2], concurrency=1)", code=1).stderr
    assert "1 of 3 rows finished" in stderr and "_results" not in stderr


def test_arguments_arrive_as_they_were_given(project):
    given = ["*", "~", "$PATH", "%PATH%"]
    assert project.cli("run", "-c", "import sys; print(sys.argv[1:])", *given).stdout.strip() == str(given)
