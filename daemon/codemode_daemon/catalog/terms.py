"""Turns names, descriptions and queries into the terms that search compares."""

import functools
import re

_IDEOGRAPHS = "\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
_RUN = re.compile(rf"([{_IDEOGRAPHS}]+)|([^\W_{_IDEOGRAPHS}]+)")
_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
_URL = re.compile(r"\bhttps?://(?:www\.)?([^\s/]+)\S*")
_PATH = re.compile(r"(?<![\w/])(?:~|\.{1,2}|[A-Za-z]:)?[/\\][\w.\\/-]*\w")
_FILE_NAME = re.compile(r"[\w-]{1,100}\.([A-Za-z][A-Za-z0-9]{1,4})\b")

# Function words, and the courtesies that requests are wrapped in.
_STOP_WORDS = frozenset(
    """a about after all also am an and any are as at be been before being both but by can could d did do does each
    for from had has have he help her here him his how i if in into is it its just let like ll m me more most much my
    need no not of on one or other our over please re s she should so some such t tell than that the their them then
    there these they this those through to under up us using ve very via want was we well were what when where which
    while who why will with would you your""".split()  # noqa: SIM905
)

# What people call the common kinds of file; tools are described by the kind, requests name the extension.
_KINDS = {
    "word document": "doc docx odt",
    "excel spreadsheet": "xls xlsx ods csv tsv",
    "powerpoint presentation": "ppt pptx odp",
    "markdown text": "md",
    "text": "txt log",
    "image": "png jpg jpeg gif svg webp",
    "audio": "mp3 wav flac ogg",
    "video": "mp4 mov mkv",
    "archive": "zip tar gz",
}
_KIND_OF = {extension: kind for kind, extensions in _KINDS.items() for extension in extensions.split()}

# The operations that every API has, and the things they most often act on, go by several names.
_SYNONYMS = (
    "create make generate new add",
    "get fetch retrieve read show",
    "search find query lookup",
    "write save store",
    "update edit modify change",
    "delete remove erase",
    "run execute",
    "send post",
    "folder directory",
    "image picture photo",
    "chart plot graph",
    "repository repo",
    "issue ticket bug",
    "memory remember recall memorize",
)


@functools.lru_cache(maxsize=65_536)
def _stem(word: str) -> str:
    import snowballstemmer

    # A stemmer holds state while it works, so threads must not share one.
    stem: str = snowballstemmer.stemmer("english").stemWord(word)
    return stem


def terms(text: str) -> list[str]:
    """Stemmed words, split at underscores and humps; scripts without spaces give pairs of characters."""
    found: list[str] = []
    for ideographs, word in _RUN.findall(text):
        if ideographs:
            found += [ideographs[at : at + 2] for at in range(max(1, len(ideographs) - 1))]
        elif len(word) <= 64:
            parts = _HUMP.split(word)
            spellings = [part.lower() for part in (parts if len(parts) == 1 else [word, *parts])]
            found += [_stem(spelling) for spelling in spellings if spelling not in _STOP_WORDS]
    return found


@functools.cache
def _synonyms() -> dict[str, list[str]]:
    return {term: terms(group) for group in _SYNONYMS for term in terms(group)}


def _describe_path(path: str) -> str:
    """Replace a path in a query by words for what it is: a directory, or a file of some kind."""
    name = _FILE_NAME.fullmatch(re.split(r"[/\\]", path)[-1])
    return f" file path {name[1]} {_KIND_OF.get(name[1].lower(), '')} " if name else " directory path "


def query_terms(query: str) -> dict[str, float]:
    """Return each term with its weight.

    A URL or a path is an argument: it says what kind of tool is wanted, no more.
    """
    query = _URL.sub(lambda url: f" url web page {url[1].replace('.', ' ')} ", query)
    query = _PATH.sub(lambda path: _describe_path(path[0]), query)
    query = _FILE_NAME.sub(
        lambda name: f"{name[0]} file {_KIND_OF[name[1].lower()]}" if name[1].lower() in _KIND_OF else name[0], query
    )
    written = terms(query)
    related = {synonym: 0.4 for term in written for synonym in _synonyms().get(term, ())}
    return related | dict.fromkeys(written, 1.0)
