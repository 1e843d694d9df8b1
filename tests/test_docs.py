"""The manual's examples run, against the example bookshop, and its links lead somewhere."""

import ast
import os
import re
import shlex
import shutil
from pathlib import Path

import click
import nbformat
import pytest

from codemode.cli.main import codemode
from codemode.config.document import Document
from codemode.config.models import Broken
from codemode.config.read import read_document
from support.hosts import http_server
from support.servers import guarded, pypi
from support.system import browser_running, python_program

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# Its Python is a client of the server that its commands start, so it has a test of its own.
SERVICE = ROOT / "docs" / "service.md"


def blocks(page, language="python"):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def commands(block):
    """The arguments of each `codemode` command in a block."""
    lines = re.findall(r"^(?:python -m )?codemode (.*)", block, re.MULTILINE)
    return [shlex.split(line, comments=True) for line in lines]


def is_script(block):
    try:
        compile(block, "block", "exec")
    except SyntaxError:
        return False
    return any(getattr(node, "module", None) == "codemode" for node in ast.parse(block).body)


@pytest.fixture(scope="module")
def folder(shared_project):
    return shutil.copytree(ROOT / "examples", shared_project.folder, dirs_exist_ok=True, copy_function=shutil.copyfile)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page) and page != SERVICE], ids=lambda page: page.name
)
def test_the_examples_run(shared_project, folder, page):
    cells = [nbformat.v4.new_code_cell(block) for block in blocks(page) if not is_script(block)]
    if cells:
        nbformat.write(nbformat.v4.new_notebook(cells=cells), folder / "page.ipynb")
        assert shared_project.cli("run", "page.ipynb").stdout
    for script in filter(is_script, blocks(page)):
        (folder / "block.py").write_text(script)
        assert "Traceback" not in shared_project.run(["python", "block.py"]).stderr


def test_the_calls_from_a_shell_run(shared_project, folder):
    calls, answer = blocks(ROOT / "docs" / "cli.md", "sh")
    assert "Dracula" in shared_project.run(["sh", "-ec", re.sub(r"\| jq .*", "", calls)]).stdout
    [request] = shared_project.json(*shlex.split(answer.partition(" --input")[0])[1:], code=4)["requests"]
    assert "by post" in shared_project.run(["sh", "-ec", answer.replace("ID=", f"{request['id']}=")]).stdout


def test_the_service_runs_a_users_cell(shared_project, folder):
    add_user, serve = commands(blocks(SERVICE, "sh")[0])
    token = shared_project.cli(*add_user).stdout.strip()
    assert serve == ["serve", "--http", "8000"]
    with http_server(shared_project) as server:
        client = blocks(SERVICE)[0].replace("http://127.0.0.1:8000/mcp", server.url)
        assert "Frankenstein" in shared_project.python(client, env={"TOKEN": token, "no_proxy": "*"}).stdout


def test_the_commands_for_any_system_run(project):
    shutil.copytree(ROOT / "examples", project.folder / "examples", copy_function=shutil.copyfile)
    call, tour = commands(blocks(ROOT / "docs" / "systems.md", "sh")[0])
    assert "Frankenstein" in project.run(["python", "-m", "codemode", *call]).stdout
    assert "Dracula" in project.run(["python", "-m", "codemode", *tour]).stdout


def test_the_first_server_is_added_and_called(project):
    shutil.copyfile(ROOT / "examples" / "crm.py", project.folder / "crm.py")
    steps = commands(blocks(ROOT / "docs" / "getting-started.md", "sh")[1])
    shown = [project.cli(*words, env={"CODEMODE_CONFIG": None}).stdout for words in steps]
    assert "industry" in shown[-1]


def test_the_sign_in_commands_run(project, tmp_path):
    (browser := tmp_path / "browser.py").write_text(
        "import httpx2, sys; httpx2.get(sys.argv[1], follow_redirects=True, trust_env=False)"
    )
    project.write()
    with guarded() as server:
        block = blocks(ROOT / "docs" / "sign-in.md", "sh")[0].replace("https://tracker.example.com/mcp", server.url)
        add, login, logout = commands(block)
        project.cli(*add)
        project.cli(*login, env={"BROWSER": browser_running(browser)})
        project.cli("call", "tracker.write", "row=a")
        project.cli(*logout)
        project.cli("call", "tracker.write", "row=a", code=4)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "sh")], ids=lambda page: page.name)
def test_every_command_line_parses(page):
    for line in re.findall(r"(?:^|\| |-- )codemode ([^|\n]*)", "".join(blocks(page, "sh")), re.MULTILINE):
        command, words = codemode, shlex.split(line, comments=True)
        while isinstance(command, click.Group):
            # A group's own `parse_args` keeps the name of the subcommand to itself.
            context = click.Context(command, allow_extra_args=True, allow_interspersed_args=False)
            name, *words = click.Command.parse_args(command, context, words)
            command = command.get_command(context, name)
            assert command, line
        command.make_context(name, words)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "jsonc?")], ids=lambda page: page.name)
def test_every_config_reads_without_complaint(page):
    for text in blocks(page, "jsonc?"):
        config = read_document(Document(Path("mcp.json"), text))
        parts = [*config.servers.values(), *config.settings.profiles.values()]
        assert (config.notices, [part for part in parts if isinstance(part, Broken)]) == ([], [])


def test_the_jobs_notebook_sends_each_invoice_once(shared_project, folder):
    shown = shared_project.cli("run", "jobs.ipynb").stdout
    assert "Interrupted." in shown and "[300 rows x 2 columns]" in shown
    assert re.search(r"^([1-9]\d*) planned, \1 sent$", shown, re.MULTILINE)


def test_the_table_of_stages_is_the_pipeline():
    listed = re.findall(r"^\| `(\w+)` \| `(\w+\.py)` \|", (ROOT / "docs" / "architecture.md").read_text(), re.MULTILINE)
    folder = ROOT / "daemon" / "codemode_daemon" / "calls" / "stages"
    assert {file for _, file in listed} == {it.name for it in folder.glob("[a-z]*.py")}
    assert all(re.search(rf"(class|def) {name}\b", (folder / file).read_text()) for name, file in listed)


def test_the_history_notebook_draws_its_chart(shared_project, folder, tmp_path):
    # In place of uvx, which would fetch the server.
    server = pypi("mcp-server-git")
    inherited = {name: os.environ[name] for name in server.get("inheritEnv", [])}
    command = [server["command"], *server["args"]]
    python_program(
        tmp_path / "uvx", f"import os, subprocess; subprocess.run({command!r}, env=os.environ | {inherited!r})"
    )
    git = ["git", "-c", "user.name=Tester", "-c", "user.email=tester@example.com", "-c", "commit.gpgsign=false"]
    for words in (["init", "-q"], ["add", "mcp.json"], ["commit", "-qm", "A first commit"]):
        shared_project.run([*git, *words])
    path = f"{tmp_path}{os.pathsep}{shared_project.env['PATH']}"
    shown = shared_project.cli("run", "git-history.ipynb", env={"PATH": path, "MPLCONFIGDIR": str(tmp_path)}).stdout
    assert "A first commit" in shown and "<Figure size 900x800 with 2 Axes>" in shown


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else []
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", it).lower().replace(" ", "-") for it in headings]
