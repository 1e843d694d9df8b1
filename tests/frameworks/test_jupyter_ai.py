"""The manual's settings for Jupyter AI, which lives in an environment of its own."""

import json
import re
import sys
from pathlib import Path

import pytest

from support.notebook import SHOP, Notebook
from support.project import BIN

pytestmark = pytest.mark.frameworks
HERE = Path(__file__).parent
CELL = """book = (await agent.mcp.shop.get_book(await agent.notebook.get("wanted"))).data
await agent.notebook.put(title=book["title"])"""


def test_its_agent_reaches_what_the_notebook_shares(project):
    manual = (HERE.parents[1] / "docs" / "sharing.md").read_text()
    written = re.search(r'^\{"mcp_servers".*?(?=^```)', manual, re.DOTALL | re.MULTILINE)[0]
    settings = json.loads(written.replace("/path/to/venv/bin", str(BIN)).replace("/path/to", str(project.folder)))
    settings["mcp_servers"][0]["env"] = [{"name": "CODEMODE_HOME", "value": project.env["CODEMODE_HOME"]}]
    (project.folder / ".jupyter").mkdir()
    (project.folder / ".jupyter" / "mcp_settings.json").write_text(json.dumps(settings))
    with Notebook(project.write({"shop": SHOP})) as person:
        person.run("wanted = 5\nshared = agent.share('wanted')")
        project.run([Path(sys.prefix, "jupyter-ai", "bin", "python"), HERE / "jupyter_ai_host.py", CELL])
        assert person.run("shared['title']").value == "'The Time Machine'"
