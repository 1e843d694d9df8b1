"""Command lines for Windows' `cmd.exe`, which runs every batch file, such as `npx.cmd`. These rules need no Windows.

Windows gives a program one line of text, and cmd reads that as a script: unquoted, `a&b` would run `b`.
"""

import re
from collections.abc import Mapping, Sequence

# cmd expands variables even inside quotes, but only once. So a percent sign is written as a variable that holds one.
PERCENT_VARIABLE = "CODEMODE_PERCENT"
_PLAIN = re.compile(r"[\w#$*+\-./:?@\\]+")
_OPERATORS = frozenset({"&", "&&", "|", "||", "<", ">", ">>", "2>", "2>&1", ">nul", "2>nul"})
_SWITCHES = frozenset({"/d", "/q", "/s"})
_MAX_LINE = 8191


def quote_for_batch(word: str) -> str:
    """Write `word` so that it passes through cmd and a batch file's `%*` to a program, unchanged."""
    if "\n" in word or "\r" in word:
        raise ValueError("a batch file cannot be given an argument with a line break. Pass that value in `env`")
    if _PLAIN.fullmatch(word):
        return word
    # A doubled quote leaves cmd inside the quotes. Backslashes are special only before a quote.
    inside = re.sub(r'(\\*)("|\Z)', r"\1\1\2\2", word)
    return '"' + inside.replace("%", f"%{PERCENT_VARIABLE}%") + '"'


def line_for_batch(words: Sequence[str]) -> str:
    """The arguments with which cmd runs a batch file, `words[0]`."""
    return _arguments(" ".join(map(quote_for_batch, words)))


def line_for_cmd(arguments: Sequence[str], variables: Mapping[str, str]) -> str | None:
    """The arguments of cmd for an entry that is written as `cmd /c ...`. None if it is written otherwise.

    Its author chose a shell. So a lone word is a whole script, and among several, an operator that stands by itself
    and `%NAME%` of a variable that is set keep their meaning. Everything else is text.
    """
    words = list(arguments)
    while words and words[0].lower() in _SWITCHES:
        del words[0]
    if len(words) < 2 or words.pop(0).lower() != "/c":
        return None
    if len(words) == 1:
        return _arguments(words[0])
    known = {name.upper(): value for name, value in variables.items()}

    def write(word: str) -> str:
        if word.lower() in _OPERATORS:
            return word
        return quote_for_batch(re.sub(r"%([A-Za-z_][\w()]*)%", lambda name: known.get(name[1].upper(), name[0]), word))

    return _arguments(" ".join(map(write, words)))


def _arguments(script: str) -> str:
    if len(script) > _MAX_LINE - 100:
        raise ValueError(f"cmd.exe takes at most {_MAX_LINE:,} characters. Pass long values in `env`")
    # No AutoRun commands, no !NAME!, and exactly the outer quotes are taken off.
    return f'/d /v:off /s /c "{script}"'
