"""`%%job NAME`: runs a cell as a job."""

import ast
import linecache
import re
import traceback

from IPython.core.error import UsageError
from IPython.core.interactiveshell import InteractiveShell

from codemode.client.agent import agent, session_of
from codemode.client.jobs import Job
from codemode.display import observer
from codemode.system import commands

_FIRST_LINE = re.compile(r"%%job(?:\s+(.*?))?\s*")
_PLACEHOLDER = re.compile(r"\{[^{}]+\}")
_VALUE = "_codemode_job_value"
# Not a name in the namespace, which a cell could delete.
_START = f"__import__({__name__!r}).job_cells.start"


def job(line: str, cell: str) -> None:
    """Run this cell as a job: `%%job NAME`. Running it again sends only the calls that are left.

    Its counts are in the variable `job`, unless you use that name. See `agent.job?`.
    """
    raise UsageError("`%%job NAME` must be the first line of a cell.")


def start(line: str) -> Job:
    """Create the Job for a `%%job` cell. Its name has `{variables}` filled in, as with any other magic."""
    shell = InteractiveShell.instance()
    _show_as_written(traceback.extract_stack(limit=2)[0].filename, line)
    try:
        [written] = commands.split(line, comments=True)
    except ValueError:
        raise UsageError("Give the job one name: %%job NAME") from None
    name = shell.var_expand(written)
    unfilled = _PLACEHOLDER.search(name) if name == written else None
    if unfilled:
        observer.current.notice(f"{unfilled[0]} has no value, so the job is called `{name}`, with the braces.")
    started = Job(session_of(agent), name, has_bar=True)
    # A variable of the user's is never replaced.
    if isinstance(shell.user_ns.get("job", started), Job):
        shell.user_ns["job"] = started
    return started


def _show_as_written(cell_file: str, line: str) -> None:
    """Have tracebacks show the magic, not the call that `mark` made of it. As a comment, since they parse the cell."""
    source = linecache.getlines(cell_file)
    if source and source[0].startswith(_START):
        source[0] = f"# %%job {line}\n"


def mark(lines: list[str]) -> list[str]:
    """Replace a first line `%%job NAME` by a call of `start`, for `WrapInJob` to find.

    A real cell magic gets its cell as text, in which `await` would not work.
    """
    found = _FIRST_LINE.fullmatch(lines[0]) if lines else None
    return [f"{_START}({found[1] or ''!r})\n", *lines[1:]] if found else lines


class WrapInJob(ast.NodeTransformer):
    """Puts the rest of a cell that `mark` has marked inside `with start(...):`, keeping its last value on display."""

    def visit_Module(self, cell: ast.Module) -> ast.Module:
        """Put the body of a `%%job` cell inside `with job:`, keeping its last value for display."""
        first, *body = cell.body or [ast.Pass()]
        if not (isinstance(first, ast.Expr) and isinstance(first.value, ast.Call) and body):
            return cell
        if ast.unparse(first.value.func) != _START:
            return cell
        after = []
        last = body[-1]
        if isinstance(last, ast.Expr):
            # The cell's value is shown once the job has ended.
            body[-1] = ast.copy_location(ast.Assign([ast.Name(_VALUE, ast.Store())], last.value), last)
            after = ast.parse(f"globals().pop({_VALUE!r})").body
            for node in ast.walk(after[0]):
                ast.copy_location(node, last)
        block = ast.copy_location(ast.With([ast.withitem(first.value)], body), first)
        cell.body = [block, *after]
        return ast.fix_missing_locations(cell)
