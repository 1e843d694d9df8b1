"""Builds command lines for Windows' `cmd.exe`, which runs every batch file, such as `npx.cmd`.

Windows gives a program one line of text, and cmd reads that line as a script: unquoted, `a&b` would run `b`. This
module only handles strings, so it is tested on every system.
"""

import re
from collections.abc import Mapping, Sequence

# cmd expands variables even inside quotes, but only once. So a percent sign is written as a variable that holds one.
PERCENT_VARIABLE = "CODEMODE_PERCENT"
_PLAIN = re.compile(r"[\w#$*+\-./:?@\\]+")
_VARIABLE = re.compile(r"%([A-Za-z_][\w()]*)%")
_OPERATORS = frozenset({"&", "&&", "|", "||", "<", ">", ">>", "2>", "2>&1", ">nul", "2>nul"})
_SWITCHES = frozenset({"/d", "/q", "/s"})
_MAX_LINE = 8191


def quote_for_batch(word: str) -> str:
    """Quote `word` so that it reaches a program unchanged, through cmd and a batch file's `%*`."""
    if "\n" in word or "\r" in word:
        raise ValueError("a batch file cannot be given an argument with a line break. Pass that value in `env`")
    if _PLAIN.fullmatch(word):
        return word
    # A doubled quote leaves cmd inside the quotes. Backslashes are special only before a quote.
    inside = re.sub(r'(\\*)("|\Z)', r"\1\1\2\2", word)
    return '"' + inside.replace("%", f"%{PERCENT_VARIABLE}%") + '"'


def line_for_batch(words: Sequence[str]) -> str:
    """Return the arguments with which cmd runs the batch file `words[0]`. Raises ValueError."""
    return _arguments(" ".join(map(quote_for_batch, words)))


def line_for_cmd(arguments: Sequence[str], variables: Mapping[str, str]) -> str | None:
    """Return the arguments for a config entry of the form `cmd /c ...`, or None if the entry has another form.

    The entry's author asked for a shell, so a single word is run as a whole script. Among several words, an operator
    that stands alone keeps its meaning, and so does `%NAME%` if that variable is set. Everything else is quoted as
    text.
    """
    words = list(arguments)
    while words and words[0].lower() in _SWITCHES:
        del words[0]
    if len(words) < 2 or words[0].lower() != "/c":
        return None
    del words[0]
    if len(words) == 1:
        return _arguments(words[0])
    values = {name.upper(): value for name, value in variables.items()}

    def value_of(reference: re.Match[str]) -> str:
        return values.get(reference[1].upper(), reference[0])

    def quote(word: str) -> str:
        if word.lower() in _OPERATORS:
            return word
        return quote_for_batch(_VARIABLE.sub(value_of, word))

    return _arguments(" ".join(map(quote, words)))


def _arguments(script: str) -> str:
    if len(script) > _MAX_LINE - 100:
        raise ValueError(f"cmd.exe takes at most {_MAX_LINE:,} characters. Pass long values in `env`")
    # /d skips the registry's AutoRun commands, /v:off leaves !NAME! alone, and /s removes only the outer quotes.
    return f'/d /v:off /s /c "{script}"'
