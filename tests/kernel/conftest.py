import sys

import pytest

from support.notebook import SHOP, STUDIO, Notebook
from support.project import Project

SILENT = {"command": sys.executable, "args": ["-c", "import sys; sys.stdin.read()"]}


@pytest.fixture(scope="session")
def shared_notebook(tmp_path_factory):
    servers = {"shop": SHOP, "my-studio": STUDIO, "silent": SILENT}
    # Not `active()`, which would change the variables of every test that runs after these.
    project = Project(tmp_path_factory.mktemp("notebook")).write(servers)
    try:
        with Notebook(project) as notebook:
            assert notebook.run("await agent.mcp.shop.tools(); await agent.mcp.my_studio.tools()").value
            # Display waits for the daemon, so Tab has an answer to fall back on however busy the machine is.
            notebook.run("display(agent.mcp, agent.mcp.shop, agent.mcp.my_studio, agent.mcp['my-studio'])")
            yield notebook
    finally:
        project.cli("daemon", "stop")


@pytest.fixture
def nb(shared_notebook):
    """One kernel and one daemon for all of these tests, with `studio` in scope and its tally at nothing."""
    assert shared_notebook.run("import asyncio, time; studio = agent.mcp.my_studio; await studio.tally()").value
    return shared_notebook
