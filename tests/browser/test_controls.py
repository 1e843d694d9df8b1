"""Forms, approvals, the panel and a share, in real JupyterLab."""

import sys

import httpx2
import pytest

from support.hosts import model_of
from support.ledger import Ledger
from support.notebook import SHOP
from support.servers import guarded

pytestmark = [pytest.mark.browser, pytest.mark.timeout(300)]
CAREFUL = {"tools": {"crm.*": {}}, "guards": [{"tool": "crm.charge", "action": "ask"}]}
MARKUP = "<img src=x onerror=alert(1)>"
ORDER = """try:
    await agent.mcp.shop.order(id=5)
except McpInputRequiredError as question:
    print((await question.ask()).text)"""


@pytest.fixture
def expect():
    from playwright.sync_api import expect

    return expect


def button(within, name):
    return within.get_by_role("button", name=name, exact=True)


def test_a_form_works_by_keyboard_and_survives_a_reload(lab, expect):
    page = lab.page
    form = lab.run(ORDER)
    expect(form.get_by_label("Delivery")).to_be_focused()
    button(form, "Submit").click()
    expect(form.get_by_role("alert")).to_contain_text("Delivery: Choose one")
    lab.picture("form")
    form.get_by_label("Delivery").focus()
    # Outside a control, JupyterLab takes "x" to cut the cell.
    for key in ("x", "ArrowDown", "ArrowDown", "Tab", "Space", "Enter"):
        page.keyboard.press(key)
    expect(form).to_contain_text("The Time Machine, by courier, gift-wrapped")
    expect(button(form, "Submit")).to_have_count(0)

    # The form is first in an output that was saved, and then in one that the reload loses.
    for is_saved in (True, False):
        form = lab.run(ORDER.replace("print", f"saved_{is_saved} = "))
        expect(button(form, "Decline")).to_be_visible()
        if is_saved:
            lab.save()
        lab.reload()
        page.get_by_label("Delivery").select_option(label="post")
        lab.picture(f"reloaded-{is_saved}")
        button(page, "Submit").click()
        expect(button(page, "Submit")).to_have_count(0)
        expect(lab.run(f"saved_{is_saved}")).to_contain_text("by post")
        lab.save()


def test_an_approval_is_answered_in_the_cell_that_waits(lab, project, expect, tmp_path):
    page, ledger = lab.page, Ledger(tmp_path / "ledger")
    project.write({"crm": ledger.crm()}, profiles={"careful": CAREFUL})
    lab.run("import codemode\ncharge = codemode.Agent(profile='careful').mcp.crm.charge")

    interrupted = lab.run("await charge(1)")
    expect(button(interrupted, "Allow")).to_be_enabled()
    lab.command("notebook:interrupt-kernel")
    expect(interrupted).to_contain_text("no longer waiting")
    expect(button(interrupted, "Allow")).to_have_count(0)

    denied = lab.run("await charge(2)")
    expect(button(denied, "Deny")).to_be_enabled()
    expect(denied.get_by_role("group", name="Allow crm.charge?")).to_be_focused()
    # A stray Enter allows nothing, and "x" does not cut the cell.
    for key in ("x", "Enter", "Tab", "N", "o", "Enter", "Tab", "Tab"):
        page.keyboard.press(key)
    lab.picture("approval")
    expect(button(denied, "Deny")).to_be_focused()
    page.keyboard.press("Enter")
    expect(denied).to_contain_text('The reason given: "No"')

    of_a_repl = lab.run(
        "async with codemode.Repl(profile='careful', sandbox='off') as repl:\n"
        "    print((await repl.run('await agent.mcp.crm.charge(3)')).text)"
    )
    button(of_a_repl, "Allow").click()
    # Only the result has this word. The card's own "customer" and "3" would read as "r3".
    expect(of_a_repl).to_contain_text("receipt")
    assert ledger.charged() == [3]


def test_the_panel_and_a_sign_in_resolve_what_waits(lab, project, expect):
    broken = {"command": sys.executable, "args": ["-c", f"raise ImportError({MARKUP!r})"]}
    with guarded() as issuer:
        project.write({"shop": SHOP, "broken": broken, "tracker": {"url": issuer.url}})
        panel = lab.run("agent.panel()")
        button(panel.get_by_role("group", name="broken"), "Start").click()
        expect(panel).to_contain_text(f"ImportError: {MARKUP}")
        expect(panel.locator("img")).to_have_count(0)
        project.cli("call", "shop.order", "id=5", code=4)
        project.cli("tools", "list", "tracker", code=None)
        expect(button(panel, "Sign in")).to_be_visible()
        expect(button(panel, "Decline")).to_be_visible()
        expect(panel.get_by_text("Its last words")).to_have_count(1)
        lab.picture("panel")
        lab.darken()
        lab.picture("panel-dark")

        lab.save()
        lab.reload()
        panel.get_by_label("Delivery").select_option(label="post")
        button(panel, "Submit").click()
        expect(panel).to_contain_text("The Time Machine, by post")

        login = lab.run("%codemode servers login tracker --no-browser")
        address = httpx2.get(login.get_by_role("link").inner_text(), trust_env=False).headers["location"]
        login.get_by_role("textbox").fill(address)
        lab.picture("sign-in")
        login.get_by_role("textbox").press("Enter")
        expect(login).to_contain_text("signed in")
        expect(panel).to_contain_text("signed in")
    lab.save()
    assert httpx2.URL(address).params["code"] not in (project.folder / "shop.ipynb").read_text()


def test_a_person_watches_an_agent_and_approves_its_rows_at_once(lab, project, expect, tmp_path):
    ledger = Ledger(tmp_path / "ledger")
    project.write({"crm": ledger.crm()})
    shared = lab.run(
        "import pandas as pd\n"
        "accounts = pd.DataFrame({'customer': range(1, 41), 'owed': [0] * 36 + [12, 30, 8, 55]})\n"
        "shared = agent.share('accounts')"
    )
    expect(button(shared, "Stop sharing")).to_be_visible()
    with model_of("--notebook") as model:
        model.run("accounts = await agent.notebook.get('accounts')\nlen(accounts)")
        model.run("due = accounts[accounts.owed > 0]\nawait agent.notebook.put(due=due)")
        charging = model.start("receipts = await agent.mcp.crm.charge.map(due[['customer']], job='dues')")
        expect(button(shared, "Allow all 4")).to_be_enabled()
        lab.picture("notebook", height=730)
        lab.darken()
        lab.picture("share-dark")
        assert ledger.charged() == []
        button(shared, "Allow all 4").click()
        charging.result(60)
        assert ledger.charged() == [37, 38, 39, 40]
        expect(shared).to_contain_text("writes: crm.charge")
        expect(lab.run("int(shared['due'].owed.sum())")).to_contain_text("105")
        button(shared, "Stop sharing").click()
        expect(shared).to_contain_text("stopped")
        assert "sharing" in model.run("await agent.notebook.get('accounts')")
        lab.picture("share-stopped")


def test_the_panel_settles_an_unknown_write_of_a_job(lab, project, expect, tmp_path):
    ledger = Ledger(tmp_path / "ledger")
    project.write({"crm": ledger.crm()})
    job = "%%job dues\nawait agent.mcp.crm.charge(1)\nawait agent.mcp.crm.charge(2, then='die')"
    expect(lab.run(job)).to_contain_text("1 unknown")
    panel = lab.run("agent.panel()")
    expect(button(panel, "It ran")).to_be_enabled()
    lab.picture("panel-jobs")
    button(panel, "It ran").click()
    expect(button(panel, "It ran")).to_have_count(0)
    expect(lab.run(job)).to_contain_text("0 sent, 2 remembered")
    expect(panel).to_contain_text("finished")
    assert ledger.charged() == [1, 2]
