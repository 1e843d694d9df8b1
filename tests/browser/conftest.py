"""Real JupyterLab in Chromium.

Set CODEMODE_SCREENSHOTS to a folder to keep pictures of it, and CODEMODE_LAB_PYTHON to run the JupyterLab of another
environment, such as Jupyter AI's.
"""

import json
import os
import secrets
import shutil
import sys
from pathlib import Path

import nbformat
import pytest

from support.notebook import SHOP, jupyter_server

QUIET = {
    "apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
    "notebook-extension/tracker": {"windowingMode": "none"},
    "docmanager-extension/plugin": {"autosave": False},
}


class Lab:
    def __init__(self, page, screenshots):
        self.page = page
        self.screenshots = screenshots

    def command(self, name, **args):
        self.page.evaluate("([name, args]) => { window.jupyterapp.commands.execute(name, args) }", [name, args])

    def type(self, text):
        """Types into the last cell, and returns that cell."""
        cells = self.page.locator(".jp-Notebook .jp-CodeCell")
        cell = cells.nth(cells.count() - 1)
        cell.locator(".cm-content").click()
        self.page.keyboard.insert_text(text)
        return cell

    def run(self, text=""):
        cells = self.page.locator(".jp-Notebook .jp-CodeCell")
        count = cells.count()
        cell = self.type(text) if text else cells.nth(count - 1)
        self.page.keyboard.press("Shift+Enter")
        cells.nth(count).wait_for()
        return cell.locator(".jp-OutputArea")

    def answer(self, output, prompt, text):
        field = output.locator(".jp-Stdin", has_text=prompt).locator("input")
        field.fill(text)
        field.press("Enter")

    def save(self):
        with self.page.expect_response(lambda sent: sent.request.method == "PUT" and "shop.ipynb" in sent.url):
            self.command("docmanager:save")

    def reload(self):
        self.page.reload()
        self.page.locator(".jp-Notebook .jp-CodeCell").first.wait_for()
        self.page.locator("#jupyterlab-splash").wait_for(state="detached")

    def darken(self):
        self.command("apputils:change-theme", theme="JupyterLab Dark")
        self.page.locator("body[data-jp-theme-light=false]").wait_for(state="attached")
        self.page.locator("#jupyterlab-splash").wait_for(state="detached")

    def picture(self, name, height=1000):
        self.page.screenshot(
            path=self.screenshots / f"{name}.png", clip={"x": 0, "y": 0, "width": 1000, "height": height}
        )


@pytest.fixture
def lab(project, tmp_path):
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=60_000)
    for plugin, values in QUIET.items():
        file = tmp_path / "jupyter-config/lab/user-settings/@jupyterlab" / f"{plugin}.jupyterlab-settings"
        file.parent.mkdir(parents=True)
        file.write_text(json.dumps(values))
    kernelspec = {"name": "codemode", "display_name": "Python (codemode)"}
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell()], metadata={"kernelspec": kernelspec})
    nbformat.write(notebook, project.folder / "shop.ipynb")
    project.write({"shop": SHOP})
    token = secrets.token_hex(16)
    python = os.environ.get("CODEMODE_LAB_PYTHON", sys.executable)
    command = [python, "-m", "jupyterlab", "--no-browser", "--allow-root", "--ip=127.0.0.1"]
    if python != sys.executable:
        project.cli("kernel", "install")
        # Jupyter AI's own MCP server would take a fixed port.
        command.append("--MCPExtensionApp.mcp_port=0")
    command += ["--LabApp.expose_app_in_browser=True", "--LabApp.news_url=None", "--LabApp.extension_manager=readonly"]
    with (
        jupyter_server(project, command, "--port", JUPYTER_TOKEN=token) as address,
        sync_playwright() as playwright,
    ):
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1000, "height": 1000})
        page.set_default_timeout(60_000)
        page.on("dialog", lambda leaving: leaving.accept())
        page.goto(f"http://{address}/lab/tree/shop.ipynb?token={token}")
        page.get_by_text("Python (codemode) | Idle").wait_for()
        lab = Lab(page, Path(os.environ.get("CODEMODE_SCREENSHOTS", tmp_path)))
        lab.command("application:toggle-left-area")
        yield lab
        lab.picture("last")
        browser.close()
