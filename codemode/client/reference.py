"""Servers, tools and questions pickle as references, so that a worker calls through its own machine's daemon."""

from codemode.client import scopes
from codemode.client.session import SESSIONS, Session

Reference = tuple[str, bool, str | None, str]

# A worker unpickles once for each task, and must not reconnect each time.
_adopted: dict[str, Session] = {}
_MAX_ADOPTED = 32


def refer(session: Session) -> Reference:
    """Return what a pickle holds of a session: its config's path, whether that is trusted, its profile and its id.

    Never a server's entry. Raises PicklingError under a fake or a replay.
    """
    if any(interceptor.offline for interceptor in session.interceptors):
        from pickle import PicklingError

        raise PicklingError(
            "This Agent answers from a replay or from fakes, and a copy of its tool in another process would reach "
            "real servers. Set CODEMODE_REPLAY for the workers, or fake the tools there."
        )
    scopes.note_copy(session)
    config = session.config
    return str(config.path), config.named and session.vouches_for_config, session.profile, session.id


def follow(reference: Reference) -> Session:
    """Return the session that a reference names: this process's own, or else a new one with the same client id."""
    path, named, profile, client_id = reference
    session = SESSIONS.get(client_id)
    if session is None:
        session = _adopted[client_id] = Session(path, profile=profile, client_id=client_id)
        session.vouches_for_config = named
        if len(_adopted) > _MAX_ADOPTED:
            del _adopted[next(iter(_adopted))]
    return session
