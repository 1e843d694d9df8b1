"""The manual's Python blocks run, against the example bookshop, and its links lead somewhere."""

import ast
import re
import shutil
from pathlib import Path

import nbformat
import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def is_script(block):
    try:
        compile(block, "block", "exec")
    except SyntaxError:
        return False
    return any(getattr(node, "module", None) == "codemode" for node in ast.parse(block).body)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=lambda page: page.name)
def test_the_examples_run(shared_project, page):
    folder = shared_project.folder
    shutil.copytree(ROOT / "examples", folder, dirs_exist_ok=True, copy_function=shutil.copyfile)
    cells = [nbformat.v4.new_code_cell(block) for block in blocks(page) if not is_script(block)]
    if cells:
        nbformat.write(nbformat.v4.new_notebook(cells=cells), folder / "page.ipynb")
        assert shared_project.cli("run", "page.ipynb").stdout
    for script in filter(is_script, blocks(page)):
        (folder / "block.py").write_text(script)
        assert "Traceback" not in shared_project.run(["python", "block.py"]).stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else []
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", it).lower().replace(" ", "-") for it in headings]
