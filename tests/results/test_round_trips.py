"""Random tables, written by the libraries that servers use, come back equal; or a warning or an error says why not."""

import csv
import html
import io
import json
import random
import warnings

import pandas
import polars
import pytest
import yaml
from tabulate import tabulate

from codemode.results.readers import large_csv
from support.results import records, text_result

SEEDS = range(60)
HEADINGS = ["id", "name", "city", "amount", "zip", "note", "status", "Total", "created_at", "Unit Price", "größe"]
WORDS = ["tea", "Oslo", "green kettle", "Zoë", "open", "x_y", "mug"]
HARD_WORDS = [
    *(
        "a, b",
        'say "hi"',
        "O'Neil",
        "a;b",
        "a|b",
        "C:\\x\\_y",
        "[1]",
        "{x}",
        "<b>",
        "R&D",
        "&amp;",
        "*",
        "`",
        "#1",
        "-",
    ),
    *("name", "id", "Total", "3 rows affected", "(2 rows)", "Showing 1 of 9", "Note: late", "---", "NA", "None", "😀"),
    *("two\nlines", "a\n\nb", "id,name\n1,2"),
]
COLUMNS = {
    "integers": lambda pick: pick.randint(-50, 5000),
    "long integers": lambda pick: pick.randint(2**53, 2**62),
    "fractions": lambda pick: pick.randint(-999, 99999) / 8,
    "zeros": lambda pick: f"0{pick.randint(0, 9999):04}",
    "stamps": lambda pick: f"17672{pick.randint(10000, 99999)}.{pick.randint(0, 99999):05}0",
    "dates": lambda pick: f"2026-01-{pick.randint(1, 28):02}",
    "words": lambda pick: pick.choice(WORDS),
    "hard words": lambda pick: pick.choice(HARD_WORDS + WORDS),
}


def random_table(seed, *, ordinary=False, one_line=False):
    """An ordinary table starts with an id, and has plain words and no empty cell."""
    pick = random.Random(seed)
    names = pick.sample(HEADINGS[1:], pick.randint(1 if ordinary else 2, 5))
    kinds = {name: pick.choice(list(COLUMNS)[:-1] if ordinary else [*COLUMNS, "hard words"]) for name in names}
    kinds = {"id": "integers"} | kinds if ordinary else kinds
    rows = [{name: COLUMNS[kind](pick) for name, kind in kinds.items()} for _ in range(pick.randint(1, 8))]
    for row in rows:
        if not ordinary and pick.random() < 0.3:
            row[pick.choice(names)] = None
        if one_line:
            row |= {name: " ".join(cell.split()) for name, cell in row.items() if isinstance(cell, str)}
    return rows


def by_csv(rows, **dialect):
    text = io.StringIO()
    writer = csv.DictWriter(text, list(rows[0]), **dialect)
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def by_tabulate(style, escape=str):
    def write(rows):
        cells = [[escape("" if cell is None else str(cell)) for cell in row.values()] for row in rows]
        return tabulate(cells, list(rows[0]), tablefmt=style, disable_numparse=True)

    return write


def as_markdown(cell):
    return "".join(f"\\{mark}" if mark in "\\|`&*_[" else mark for mark in cell)


def as_frame(rows):
    return pandas.DataFrame(rows, dtype=object)


def as_lists(rows):
    return {"columns": list(rows[0]), "rows": [list(row.values()) for row in rows]}


def as_fields(rows):
    return "\n\n".join("\n".join(f"{k}: {'' if v is None else v}" for k, v in row.items()) for row in rows)


# These keep every cell apart from every other, so they are never refused.
EXACT = {
    "json": json.dumps,
    "json in an envelope": lambda rows: json.dumps({"ok": True, "data": {"items": rows}}, indent=2),
    "json lines": lambda rows: "".join(f"{json.dumps(row)}\n" for row in rows),
    "json lists": lambda rows: json.dumps(as_lists(rows)),
    "python": repr,
    "yaml": lambda rows: yaml.safe_dump(rows, sort_keys=False, allow_unicode=True),
}
MULTI_LINE = {
    "csv": by_csv,
    "csv, all quoted": lambda rows: by_csv(rows, quoting=csv.QUOTE_ALL),
    "csv with semicolons": lambda rows: by_csv(rows, delimiter=";"),
    "tsv": lambda rows: by_csv(rows, delimiter="\t", lineterminator="\n"),
    "csv by pandas": lambda rows: as_frame(rows).to_csv(index=False),
    "csv by polars": lambda rows: polars.DataFrame(rows).write_csv(),
    "csv in a fence": lambda rows: f"Here it is:\n```csv\n{by_csv(rows, lineterminator=chr(10))}```",
    "grid": by_tabulate("grid"),
}
ONE_LINE = {
    "markdown": by_tabulate("github", as_markdown),
    "markdown, aligned": by_tabulate("pipe", as_markdown),
    "html": by_tabulate("unsafehtml", html.escape),
    "html by pandas": lambda rows: as_frame(rows).fillna("").to_html(index=False),
    "psql": by_tabulate("psql"),
    "presto": by_tabulate("presto"),
    "simple": by_tabulate("simple"),
    "box": by_tabulate("simple_outline"),
    "fields": as_fields,
}
WRITERS = EXACT | MULTI_LINE | ONE_LINE


def read(text, **options):
    """The frame, or None if it was refused; and the warnings."""
    with warnings.catch_warnings(record=True, action="always") as said:
        try:
            return text_result(text).to_frame(**options), said
        except ValueError:
            return None, said


def filled(rows):
    """Text formats write no value and empty text alike."""
    return [{name: None if cell == "" else cell for name, cell in row.items()} for row in rows]


def is_equal(frame, rows):
    return filled(records(frame)) == rows and list(frame) == list(rows[0])


@pytest.mark.parametrize("writer", WRITERS)
def test_a_hard_table_is_never_wrong_in_silence(writer):
    wrong, right = [], 0
    for seed in SEEDS:
        rows = random_table(seed, one_line=writer in ONE_LINE)
        text = WRITERS[writer](rows)
        frame, said = read(text)
        is_right = frame is not None and is_equal(frame, rows)
        right += is_right
        if not is_right and (writer in EXACT or (frame is not None and not said)):
            wrong.append((seed, text))
    assert wrong == []
    assert right >= 0.8 * len(SEEDS)


@pytest.mark.parametrize("writer", WRITERS)
def test_an_ordinary_table_is_right_with_no_warning_and_reads_the_same_once_pinned(writer):
    for seed in SEEDS[:25]:
        rows = random_table(seed, ordinary=True)
        text = WRITERS[writer](rows)
        frame, said = read(text)
        assert frame is not None and is_equal(frame, rows) and not said, text
        pinned, said = read(text, layout=json.loads(json.dumps(frame.attrs["layout"])))
        assert pinned is not None and pinned.equals(frame) and not said, text


@pytest.mark.parametrize("writer", ["csv", "csv by pandas", "tsv", "csv with semicolons"])
def test_a_pinned_csv_is_always_right(writer):
    for seed in SEEDS:
        rows = random_table(seed)
        text = WRITERS[writer](rows)
        delimiter = {"tsv": "\t", "csv with semicolons": ";"}.get(writer, ",")
        layout = {"format": "csv", "delimiter": delimiter, "header": True, "skip": 0, "footer": 0, "nulls": [""]}
        frame, said = read(text, layout=layout)
        assert frame is not None and is_equal(frame, rows) and not said, text


@pytest.mark.parametrize("writer", ["csv", "csv by pandas", "tsv"])
def test_a_large_csv_reads_as_a_small_one_does(writer, monkeypatch):
    texts = [WRITERS[writer](random_table(seed)) for seed in SEEDS]
    small = [read(text)[0] for text in texts]
    monkeypatch.setattr(large_csv, "LARGE_CHARS", 0)
    for text, expected in zip(texts, small, strict=True):
        frame, _ = read(text)
        assert (frame is None) == (expected is None), text
        assert frame is None or records(frame) == records(expected), text


@pytest.mark.parametrize(
    "wrap",
    [
        lambda rows: rows,
        lambda rows: {"items": rows, "total": len(rows)},
        lambda rows: {"ok": True, "data": {"people": rows}},
        lambda rows: {"query": "tea", "results": rows, "warnings": []},
        lambda rows: {"people": rows, "tags": ["a", "b"], "count": len(rows)},
        lambda rows: {"columns": ["id", "name"], "rows": [list(row.values()) for row in rows]},
        lambda rows: {"data": {"shop": {"orders": {"nodes": rows, "pageInfo": {"hasNextPage": False}}}}},
    ],
)
def test_the_layout_stays_as_a_list_grows_or_empties(wrap):
    frames = [read(json.dumps(wrap([{"id": n, "name": "a"} for n in range(size)])))[0] for size in (0, 1, 2, 3, 50)]
    assert [len(frame) for frame in frames] == [0, 1, 2, 3, 50]
    assert all(frame.attrs["layout"] == frames[0].attrs["layout"] for frame in frames)


def leaves(value):
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from leaves(item)
    else:
        yield value


def random_value(pick, numbers, depth):
    """Nested objects and lists under usual and unusual keys. Every leaf is a text of its own."""
    keys = ["data", "items", "rows", "columns", "meta", "errors", "id", "name", "total", "result", "pets", "values"]
    kind = pick.choice(["leaf", "object", "object", "records", "list", "grid"]) if depth else "leaf"
    if kind == "object":
        return {key: random_value(pick, numbers, depth - 1) for key in pick.sample(keys, pick.randint(1, 4))}
    if kind == "records":
        names = pick.sample(keys, 2)
        return [{name: random_value(pick, numbers, depth // 2) for name in names} for _ in range(pick.randint(0, 3))]
    if kind == "list":
        return [f"leaf{next(numbers)}" for _ in range(pick.randint(0, 3))]
    if kind == "grid":
        return [[f"leaf{next(numbers)}" for _ in range(2)] for _ in range(pick.randint(1, 3))]
    return f"leaf{next(numbers)}"


def test_every_leaf_is_in_a_cell_a_heading_or_the_rest():
    frames = 0
    for seed in range(10 * len(SEEDS)):
        value = random_value(random.Random(seed), iter(range(1000, 9999)), 3)
        frame, _ = read(json.dumps(value))
        if frame is not None:
            frames += 1
            kept = repr([list(frame), frame.to_numpy().tolist(), frame.attrs["rest"]])
            assert [leaf for leaf in leaves(value) if leaf not in kept] == [], value
    assert frames > 4 * len(SEEDS)
