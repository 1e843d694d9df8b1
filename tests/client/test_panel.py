"""The panel, read as text and worked through its cards. tests/browser has it on a page."""

import contextlib
import sys

import httpx2
import pytest

from codemode import McpConnectionError, McpInputRequiredError, McpPermissionError
from codemode.client import background
from codemode.display.controls.drawing import as_json, still
from codemode.wire.people import AwaitActivity
from support.ledger import Ledger
from support.notebook import SHOP
from support.project import eventually
from support.servers import guarded

BROKEN = {"command": sys.executable, "args": ["-c", "raise ImportError('<b>no driver</b>')"]}
CAREFUL = {"tools": {"shop.*": {}}, "guards": [{"tool": "shop.get_book", "action": "ask"}]}


@pytest.fixture(scope="module")
def project(shared_project):
    return shared_project.write({"shop": SHOP, "broken": BROKEN}, profiles={"careful": CAREFUL})


@pytest.fixture
def panel(project):
    with contextlib.closing(project.agent().panel()) as panel:
        yield panel


def card_of(panel, title):
    cards = (card for section in panel._control._sections for card in section.cards)
    return next((card for card in cards if title in card.title), None)


def press(panel, title, label, **entries):
    def button():
        card = card_of(panel, title)
        return card and next((button for button in card.buttons if button.label == label), None)

    background.run(eventually(button).action(entries))


def test_it_says_why_a_server_is_down_and_keeps_that_text(panel):
    with pytest.raises(McpConnectionError, match="no driver"):
        press(panel, "broken", "Start")
    assert "broken: down\n`broken` exited with code 1: ImportError: <b>no driver</b>" in repr(panel)
    assert "<b>" not in still(panel._control._sections)["text/html"] and as_json(panel._control._sections)


def test_an_approval_comes_and_is_denied_with_a_reason(project, panel):
    calling = background.start(project.agent(profile="careful").mcp.shop.get_book(1))
    press(panel, "Allow shop.get_book?", "Deny", reason="Ask me tomorrow")
    with pytest.raises(McpPermissionError, match="Ask me tomorrow"):
        calling.result(30)
    eventually(lambda: not card_of(panel, "Allow"))


@pytest.mark.parametrize("profile", [None, "careful"])
def test_another_clients_question_is_answered_and_its_result_is_shown(project, panel, profile):
    with pytest.raises(McpInputRequiredError):
        project.agent(profile=profile).sync.mcp.shop.order(id=5)
    with pytest.raises(ValueError, match="Delivery: Choose one"):
        press(panel, "shop.order asks", "Submit")
    press(panel, "shop.order asks", "Submit", **{"0": [1], "1": True})
    assert "by courier, gift-wrapped" in repr(panel)


def test_an_open_panel_asks_nothing_while_nothing_happens(project, panel):
    eventually(lambda: panel._seen == background.run(marks_now(panel)))
    before = panel._seen
    with contextlib.closing(project.agent().panel()) as other:
        background.run(other._servers.refresh())
        assert background.run(marks_now(panel)) == before


async def marks_now(panel):
    return await panel._session.request(AwaitActivity())


def test_it_starts_no_daemon_and_follows_the_next(project, panel):
    project.stop_daemon()
    eventually(lambda: "out of reach" in repr(panel))
    assert project.daemon_pid is None
    press(panel, "The daemon", "Start it")
    eventually(lambda: "shop: idle" in repr(panel))


def test_a_sign_in_is_finished_by_pasting_its_address(project, panel):
    with guarded() as issuer:
        project.write({"tracker": {"url": issuer.url}}).cli("tools", "list", "tracker", code=None)
        press(panel, "tracker", "Sign in")
        [link] = eventually(lambda: card_of(panel, "Sign in to tracker")).parts
        address = httpx2.get(link.url, trust_env=False).headers["location"]
        press(panel, "Sign in to tracker", "Finish", address=address)
        eventually(lambda: "signed in" in repr(panel))
        said = project.cli("run", "-c", "%codemode servers login tracker").stdout
    assert "Signed in to tracker already" in said


@pytest.mark.parametrize(
    ("label", "state", "charges"), [("It ran", "done", 1), ("It did not run", "unknown", 2), ("Skip it", "skipped", 1)]
)
def test_an_unknown_write_is_settled_with_a_button(project, panel, tmp_path, label, state, charges):
    ledger = Ledger(tmp_path / "ledger")
    charge = project.write({"crm": ledger.crm()}).agent().sync.mcp.crm.charge

    def run_the_job():
        # The server dies once it has charged, every time.
        return charge.map([{"customer": 7, "then": "die"}], job=f"dues-{state}", return_exceptions=True).states

    assert run_the_job() == ["unknown"]
    [arguments, *_] = eventually(lambda: card_of(panel, "Did crm.charge run?")).parts
    assert '"customer": 7' in arguments.text
    press(panel, "Did crm.charge run?", label)
    eventually(lambda: not card_of(panel, "Did crm.charge run?"))
    assert run_the_job() == [state] and ledger.charged() == [7] * charges
    project.cli("jobs", "remove", f"dues-{state}")


def test_a_profile_has_no_panel(project):
    with pytest.raises(McpPermissionError, match="not offered under a profile"):
        project.agent(profile="careful").panel()
