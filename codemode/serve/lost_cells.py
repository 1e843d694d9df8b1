"""What a model is told when it waits for a cell that this process never ran."""

from codemode.base.text import one_line
from codemode.client.session import Session
from codemode.serve.queue import journal_name
from codemode.wire.people import JobsOfCell

_KILLED = "If it was running when the server restarted, it was killed, and its variables are gone."
_CHECK = "Calls that it made may have run: check them before you repeat any."
_RESUME = "To send only what is left, run the same code under the same job name."
NONE_YET = (
    "No cell is running, and none has run since this server started. If one was running before, it was killed, its "
    f"variables are gone, and its job, if any, is unfinished. {_RESUME} Check any calls that it made outside a job."
)


async def account_for(session: Session, number: int) -> str:
    """Explain what became of a cell that an earlier `serve` process started, and name any job that it
    left unfinished.
    """
    jobs = await session.request(JobsOfCell(journal_name(number)))
    if not jobs:
        return f"[There is no cell {number} here. {_KILLED} {_CHECK}]"
    names = ", ".join(f"`{one_line(job, 100)}`" for job in jobs[-5:])
    return (
        f"[The server has restarted since cell {number} began. Unless it had ended, it was killed, and its job "
        f"({names}) is unfinished. Its variables are gone. {_RESUME} Check any calls that it made outside a job.]"
    )
