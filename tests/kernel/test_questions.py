import os
import subprocess
import sys

import pytest

SITTER = "Sitter(name='Ada', age=36, pose='Standing', smile=True, email='studio@example.com')"


def test_the_line_that_is_shown_answers_the_question(nb):
    cell = nb.run("await agent.mcp.shop.order(id=5)")
    assert "How should we send The Time Machine?" in cell.traceback
    assert "The Time Machine, by post" in nb.run(cell.traceback.splitlines()[-1].strip()).value


@pytest.mark.parametrize(
    ("call", "ask"),
    [
        ("await studio.portrait()", "await _question.ask()"),
        ("studio.portrait()", "await _question.ask()"),
        ("agent.sync.mcp.my_studio.portrait()", "_question.ask()"),
    ],
)
def test_ask_walks_through_the_form(nb, call, ask):
    assert nb.run(call, answers=[]).traceback.endswith(f"\n    {ask}")
    cell = nb.run(ask, answers=["", "Ada", "old", "-1", "36", "lying", "standing", "", "not an address", ""])
    assert cell.value == SITTER
    assert cell.prompts[-4:-2] == ["Pose (Seated / Standing): ", "Smile (y / n) [y]: "]
    assert "whole number" in str(cell.of("display_data"))


@pytest.mark.parametrize(
    ("typed", "action"),
    [
        ([""], "accept"),
        (["Yes"], "accept"),
        (["/decline"], "decline"),
        (["/Decline"], "decline"),
        ([" No "], "decline"),
        (["cancel"], "cancel"),
        (["rather not", "/declin", "n"], "decline"),
    ],
)
def test_ask_shows_a_link(nb, typed, action):
    nb.run("await studio.pay()")
    cell = nb.run("await _question.ask()", answers=typed)
    assert 'href="https://pay.example.com/1"' in cell.of("display_data")[0]["data"]["text/html"]
    assert cell.value == action


def test_a_way_out_of_a_form_may_have_capitals(nb):
    nb.run("await studio.portrait()")
    assert len(nb.run("await _question.ask()", answers=["/DECLINE", "36", "Standing", "y", ""]).prompts) == 1


def test_a_no_at_the_first_field_is_not_sent_as_a_name_unless_it_is_meant(nb):
    nb.run("await studio.portrait()")
    declined = nb.run("await _question.ask()", answers=["no", ""])
    assert len(declined.prompts) == 2 and "Sitter" not in str(declined.messages)
    nb.run("await studio.portrait()")
    assert "name='No'" in nb.run("await _question.ask()", answers=["No", "yes", "36", "Standing", "y", ""]).value


def test_with_nobody_there_ask_fails_and_the_call_waits_on(nb):
    nb.run("await studio.portrait()")
    assert "Nobody is here to answer" in nb.run("await _question.ask()").traceback
    assert nb.run("await _question.ask()", answers=["Ada", "36", "Standing", "y", ""]).value == SITTER


def on_a_terminal(project, *arguments, typed=b""):
    """What the command printed as data, and what it showed on the terminal."""
    ours, theirs = os.openpty()
    os.write(ours, typed)
    command = [sys.executable, "-m", "codemode", *arguments]
    env = project.env | {"TERM": "xterm"}
    done = subprocess.run(command, env=env, stdin=theirs, stderr=theirs, stdout=subprocess.PIPE, text=True, timeout=60)
    shown = os.read(ours, 65536).decode()
    os.close(ours)
    os.close(theirs)
    assert done.returncode == 0, shown
    return done.stdout, shown


def test_the_command_line_asks_and_shows_progress_on_a_terminal(nb):
    data, shown = on_a_terminal(nb.project, "call", "my-studio.portrait", typed=b"Ada\n36\nStanding\n\n\n")
    assert (data.strip(), "Who is sitting?" in shown) == (SITTER, True)
    data, shown = on_a_terminal(nb.project, "call", "my-studio.row", "n=1", "steps=2")
    assert (data.strip(), "1/2" in shown) == ("1 none", True)
