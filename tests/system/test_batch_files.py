"""Command lines for cmd.exe. `test_servers.py` runs them where there is one."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from codemode.system.batch_files import PERCENT_VARIABLE, line_for_batch, line_for_cmd, quote_for_batch

PERCENT = f"%{PERCENT_VARIABLE}%"


@given(st.text('a \t"\\%!^&|<>()=,;é'))
def test_cmd_sees_nothing_special_outside_quotes_and_no_variable_but_ours(word):
    written = quote_for_batch(word)
    parts = written.split('"')
    assert len(parts) % 2 == 1
    assert re.fullmatch(r"[\w\\]*", "".join(parts[::2]))
    assert "%" not in written.replace(PERCENT, "")


@pytest.mark.parametrize(
    ("word", "written"),
    [
        ("@scope/name@1.2", "@scope/name@1.2"),
        ("", '""'),
        ("C:\\My Files\\", '"C:\\My Files\\\\"'),
        ('a\\"b', '"a\\\\""b"'),
        ("100%", f'"100{PERCENT}"'),
    ],
)
def test_how_a_word_is_written(word, written):
    assert quote_for_batch(word) == written


@pytest.mark.parametrize("word", ["a\nb", "a\rb", "x" * 9000], ids=["LF", "CR", "long"])
def test_what_cmd_would_cut_short_is_refused(word):
    with pytest.raises(ValueError, match="`env`"):
        line_for_batch(["npx.cmd", word])


@pytest.mark.parametrize(
    ("arguments", "script"),
    [
        (["/c", "npx", "-y", "x", "a&b"], 'npx -y x "a&b"'),
        (["/d", "/S", "/C", "cd", "x", "&&", "y"], "cd x && y"),
        (["/c", "x", "%Home%\\a", "%UNSET%"], f'x "C:\\A & B\\a" "{PERCENT}UNSET{PERCENT}"'),
        (["/c", "cd x && y %HOME%"], "cd x && y %HOME%"),
    ],
)
def test_an_entry_that_names_cmd_keeps_its_operators_and_variables(arguments, script):
    assert line_for_cmd(arguments, {"HOME": "C:\\A & B"}) == f'/d /v:off /s /c "{script}"'
