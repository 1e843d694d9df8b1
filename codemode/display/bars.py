"""Progress bars."""

from typing import NamedTuple

from codemode.base.text import one_line
from codemode.display.markup import BAD, BRAND, GOOD, MONO, MUTED, Bundle, Piece, bundle, escape, line

_WIDTH = 20


class Bar(NamedTuple):
    label: str
    # From 0 to 1, or None where the total is not known.
    filled: float | None
    words: str
    stopped: bool = False


def fraction(progress: float, total: float | None) -> float | None:
    return min(max(progress / total, 0), 1) if total and total > 0 else None


def amount(progress: float, total: float | None) -> str:
    return "/".join(f"{round(number, 2):,.12g}" for number in (progress, total) if number is not None)


def plain_bar(bar: Bar) -> str:
    filled = round((bar.filled or 0) * _WIDTH)
    track = "" if bar.filled is None else f" {'█' * filled}{'░' * (_WIDTH - filled)}"
    return f"{one_line(bar.label, 60)}{track} {one_line(bar.words, 120)}"


def _piece(bar: Bar) -> Piece:
    """Draw one progress bar, as plain text and as HTML."""
    if bar.stopped:
        colour = BAD
    elif bar.filled == 1:
        colour = GOOD
    else:
        colour = BRAND
    percent = round(100 * (1 if bar.filled is None else bar.filled))
    value = "" if bar.filled is None else f' aria-valuenow="{percent}"'
    fill = f"width:{percent}%;height:100%;background:{colour};opacity:{0.35 if bar.filled is None else 1}"
    track = "flex:0 0 14em;height:.55em;border-radius:.3em;overflow:hidden;background:rgba(128,128,128,.25)"
    return Piece(
        plain_bar(bar),
        '<div style="display:flex;align-items:center;gap:.8em;margin:.2em 0">'
        f'<span style="{MONO}">{escape(one_line(bar.label, 60))}</span>'
        f'<div role="progressbar"{value} style="{track}"><div style="{fill}"></div></div>'
        f'<span style="{MUTED}">{escape(one_line(bar.words, 120))}</span></div>',
    )


def bars(shown: list[Bar], hidden: int) -> Bundle:
    return bundle(*map(_piece, shown), *([line(f"… and {hidden:,} more", MUTED)] if hidden else []))
