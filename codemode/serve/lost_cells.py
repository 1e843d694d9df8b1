"""What a model is told when it waits for a cell that this process never ran."""

from codemode.client.session import Session


async def account_for(session: Session, number: int) -> str:
    """Say what became of a cell whose `serve` has ended since."""
    return (
        f"[There is no cell {number} here. If it was running when the server restarted, it was killed, and its "
        "variables are gone. Calls that it made may have run: check them before you repeat any.]"
    )
