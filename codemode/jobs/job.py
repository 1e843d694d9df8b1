"""One open job: what is known of it as a whole, how its runs begin and end, and what a person can tell it."""

import time
from collections.abc import Callable, Collection
from typing import Any, NamedTuple, NoReturn

import msgspec

from codemode.errors import McpArgumentError, McpJobError, McpNotFoundError
from codemode.jobs import targets
from codemode.jobs.formats import ONCE, Aftermath, Facts, RunStop, Stored, Target
from codemode.jobs.store import JobStore
from codemode.wire import operations as ops
from codemode.wire.jobs import RunEnd, RunStart, Verdict

NO_RESULT = b'{"content":[]}'
_UNSETTLED = (Stored.SENT, Stored.FAILED, Stored.NOT_SENT, Stored.SKIPPED)


class JobName(NamedTuple):
    name: str
    profile: str | None = None
    user: str | None = None

    @property
    def options(self) -> list[str]:
        """The command-line options that pick this job, beside its name."""
        given = {"--profile": self.profile, "--user": self.user}
        return [word for option, value in given.items() if value is not None for word in (option, value)]


def _plain_command(*words: str) -> str:
    return " ".join(("codemode", *words))


class StoredJob:
    """One job's file, opened: its header and facts, its runs, and the commands that settle its calls."""

    def __init__(
        self, store: JobStore, full_name: JobName | None, command: Callable[..., str] = _plain_command
    ) -> None:
        """Load the job's header. Without `full_name`, the file says whose it is.

        `command` writes a command line for this job's config.
        """
        self.store = store
        self._command = command
        # The ids of the calls that are with their server.
        self.under_way: set[int] = set()
        header = store.read("SELECT name, profile, user, run, time, facts, intents FROM job")
        name, profile, user, run, began, facts, intents = header[0] if header else ("", None, None, None, 0, None, 0)
        self.full_name = full_name or JobName(name, profile, user)
        self.name = self.full_name.name
        # The number of its latest run, which may have ended, and when that began.
        self.latest: int | None = run
        self.began: float = began
        self.facts = msgspec.json.decode(facts, type=Facts) if facts else Facts()
        self.intents: int = intents
        # False spares each call of a new job the search for a failure whose place it takes.
        self.may_have_failures = run is not None
        self._last_id: int = max(store.read("SELECT coalesce(max(id), 0) FROM calls")[0][0], self.facts.last_id)

    def command(self, verb: str, *more: str) -> str:
        """Write the `codemode jobs VERB` command line for this job, for use in messages."""
        return self._command("jobs", verb, self.name, *more, *self.full_name.options)

    def new_call_id(self) -> int:
        # Counted here, so that a call which was lost or deleted never gives its number to another.
        self._last_id += 1
        return self._last_id

    @property
    def last_call_id(self) -> int:
        return self._last_id

    def save_facts(self) -> None:
        self.facts.last_id = self._last_id
        self.store.keep(("UPDATE job SET facts = ?", (msgspec.json.encode(self.facts),)))

    def note_labels(self, labels: Collection[str]) -> None:
        """Add guard labels to the job. Whoever reads what it stores receives them."""
        if not self.facts.labels.issuperset(labels):
            self.facts.labels.update(labels)
            self.save_facts()

    # Runs

    def begin(self, op: ops.BeginRun) -> RunStart:
        """Begin a run, or resume the latest one. Raises if a lasting stop has not been accepted."""
        if op.resumes and self.latest != op.run.number:
            raise superseded(self.name)
        facts = self.facts
        # A client repeats this request if its answer was lost.
        if self.latest != op.run.number:
            if op.recurring and facts.finished and not self.under_way:
                self._start_afresh()
            facts.had_finished = facts.finished is not None
            facts.source, facts.recurring, facts.temporary = op.source, op.recurring, op.temporary
            facts.resend_failed = op.resend_failed
            facts.stop = facts.stop if facts.stop and facts.stop.lasts else None
            self.write_header(op.run.number)
            if op.resend_failed:
                # Format 1 kept a failure for one run only.
                self._forget("state = 'failed' AND made IS NULL")
        facts.finished = None
        self.save_facts()
        if facts.stop and facts.stop.lasts:
            raise self.error_for(facts.stop)
        resumes = bool(self.store.read("SELECT 1 FROM calls UNION ALL SELECT 1 FROM rows LIMIT 1"))
        return RunStart(resumes, facts.state, *self.unsettled())

    def write_header(self, run: int) -> None:
        """Store the job's header, with `run` as its latest run."""
        began = time.time()
        self.store.write("DELETE FROM job")
        values = *self.full_name, run, began, msgspec.json.encode(self.facts), self.intents
        self.store.write("INSERT INTO job VALUES (?, ?, ?, ?, ?, ?, ?)", values)
        self.latest, self.began = run, began

    def _start_afresh(self) -> None:
        """Forget all calls and rows, and begin a new cycle of a recurring job."""
        for table in ("calls", "endings", "rows"):
            self.store.write(f"DELETE FROM {table}")
        self.facts.cycle, self.facts.accepted_rows, self.facts.versions = Facts().cycle, 0, {}

    def end(self, op: ops.EndRun) -> RunEnd:
        """End the latest run. It has finished if it left nothing to do, and no write of any run is unknown."""
        counts = self.counts()
        unknown, failed, not_sent = counts[Stored.SENT], counts[Stored.FAILED], counts[Stored.NOT_SENT]
        query = "SELECT 1 FROM calls WHERE run = ? AND state IN ('failed', 'notSent') LIMIT 1"
        has_failures = bool(self.store.read(query, (op.run.number,)) or (not_sent and self._has_stranded_call()))
        finished = op.complete and not (unknown or has_failures or self.under_way or self.facts.stop)
        if finished:
            self.facts.finished = time.time()
            self.facts.state = self.facts.state if op.state is None else op.state
            self.save_facts()
        return RunEnd(finished, unknown, failed, not_sent)

    def _has_stranded_call(self) -> bool:
        """Return whether a call was settled as not run after its row had finished, so that no run will send it."""
        query = "SELECT 1 FROM calls JOIN rows ON rows.id = row_id WHERE state = 'notSent' AND value NOTNULL LIMIT 1"
        return bool(self.store.read(query))

    def unsettled(self) -> tuple[int, int]:
        """Return how many writes are unknown, and how many calls have failed."""
        counts = self.counts()
        return counts[Stored.SENT], counts[Stored.FAILED]

    def counts(self) -> dict[Stored, int]:
        """Count the calls by state.

        The values of `once` are left out. So are calls under way, and lost reads, which are simply sent again.
        """
        query = (
            f"SELECT state, count(*) FROM calls WHERE tool != '{ONCE}' AND (writes OR state != 'sent') "
            f"AND id NOT IN ({self.ids_under_way}) GROUP BY state"
        )
        return dict.fromkeys(Stored, 0) | {Stored(state): count for state, count in self.store.read(query)}

    @property
    def ids_under_way(self) -> str:
        """The ids of the calls under way, as a list for SQL's `IN (...)`."""
        return ",".join(map(str, self.under_way))

    # Stops

    def stop(self, stop: RunStop) -> NoReturn:
        """Send no more writes in this run, and raise the error that says why."""
        self.facts.stop = stop
        self.save_facts()
        raise self.error_for(stop)

    def error_for(self, stop: RunStop) -> McpJobError:
        return McpJobError(f"Job `{self.name}` has stopped before its next write. {stop.reason}\n{stop.advice}")

    def name_for(self, server: str, target: Target, configured: Collection[str]) -> str:
        """Return the name under which this job knows a server, following a rename in the config.

        Stops the run if the server now leads somewhere else, or if one that the job wrote to has been replaced.
        """
        facts = self.facts
        self.follow_rename(server, target, configured)
        name = facts.former_names.get(server, server)
        if name not in facts.targets:
            written_to = next(filter(self._has_writes, self.gone_from(configured)), None)
            if written_to:
                self._stop_for_rename(written_to, server)
        known = facts.targets.get(name, target)
        changed = targets.differences(known, target)
        if changed and self._depends_on(name):
            changes = [targets.describe_change(setting, known, target) for setting in changed]
            self._stop_for_target(name, server, changes, target)
        if facts.targets.get(name) != target:
            facts.targets[name] = target
            self.save_facts()
        return name

    def gone_from(self, configured: Collection[str]) -> list[str]:
        """Return the servers that the job has used, and that the config no longer has under any known name."""
        present = {self.facts.former_names.get(server, server) for server in configured}
        return [server for server in self.facts.targets if server not in present]

    def follow_rename(self, server: str, target: Target, configured: Collection[str]) -> None:
        """If a server is new to the job and leads where one that is gone did, know it by that one's name."""
        facts = self.facts
        if facts.former_names.get(server, server) in facts.targets:
            return
        for former in self.gone_from(configured):
            if not targets.differences(facts.targets[former], target):
                facts.former_names[server] = former
                self.save_facts()
                return

    def require_targets_of_rows(self, configured: Collection[str]) -> None:
        """Stop the run if a server that it wrote to is gone, so that its finished rows may be meant for another."""
        former = next(filter(self._has_writes, self.gone_from(configured)), None)
        if former is None:
            return
        reason = f"It has written to `{former}`, which is gone from the config, and no server leads where that did."
        advice = (
            f"If its finished rows are to stay done, go on with `{self.command('accept')}`. "
            "If they are meant for another place, give the job another name, and everything is sent there."
        )
        self.stop(RunStop(self.latest or 0, reason, advice, former))

    def _depends_on(self, server: str) -> bool:
        """Return whether the job remembers anything that may hold only for this server's earlier target."""
        query = "SELECT 1 FROM calls WHERE server = ? AND state IN ('done', 'sent') LIMIT 1"
        return bool(self.facts.state or self.store.read(query, (server,)))

    def _has_writes(self, server: str) -> bool:
        query = "SELECT 1 FROM calls WHERE server = ? AND writes AND state IN ('done', 'sent') LIMIT 1"
        return bool(self.store.read(query, (server,)))

    def _stop_for_rename(self, former: str, server: str) -> NoReturn:
        """Stop the run, since a server that it wrote to is gone from the config and a new one is being called."""
        reason = f"It has written to `{former}`, which is gone from the config, and now calls `{server}`, which is new."
        advice = (
            f"If that is the same server, name it `{former}` again. If it is another, go on with "
            f"`{self.command('accept')}`: all calls to it are then new."
        )
        self.stop(RunStop(self.latest or 0, reason, advice, former))

    def _stop_for_target(self, name: str, server: str, changes: list[str], target: Target) -> NoReturn:
        """Stop the run, since the server's settings have changed and it may now lead elsewhere."""
        reason = f"`{server}` may lead to another place than in the job's earlier runs: {'; '.join(changes[:5])}."
        advice = (
            f"If it is the same place, go on with `{self.command('accept')}`: what is done stays done. "
            "If it is another, give the job another name, and everything is sent there."
        )
        self.stop(RunStop(self.latest or 0, reason, advice, name, target))

    # Commands from a person

    def accept(self) -> str | None:
        """Clear what stopped the latest run, so that the next one passes it. Return the stop's reason, if any."""
        facts, stop = self.facts, self.facts.stop
        if stop is None:
            return None
        if stop.server and stop.target:
            facts.targets[stop.server] = stop.target
        elif stop.server:
            facts.targets.pop(stop.server, None)
        facts.accepted_calls = max(facts.accepted_calls, stop.up_to_call)
        facts.accepted_rows = max(facts.accepted_rows, stop.up_to_row)
        facts.stop = None
        self.save_facts()
        return stop.reason

    def settle(self, ids: Collection[int], verdict: Verdict, result: Any) -> None:
        """Record how some calls really ended. If one of them cannot be settled, none is."""
        self.may_have_failures = True
        for call_id in ids:
            self._require_unsettled(call_id)
        for call_id in ids:
            if verdict == "ran":
                self.mark_done(call_id, result)
            else:
                state = Stored.SKIPPED if verdict == "skip" else Stored.NOT_SENT
                self.store.write("UPDATE calls SET state = ?, heard = 1 WHERE id = ?", (state.value, call_id))

    def _require_unsettled(self, call_id: int) -> None:
        """Raise unless this call exists, is not under way, and is not already done."""
        found = self.store.read(f"SELECT state FROM calls WHERE id = ? AND tool != '{ONCE}'", (call_id,))
        if not found:
            raise McpNotFoundError(
                f"Job `{self.name}` has no call {call_id}, so nothing was settled. See `{self.command('show')}`."
            )
        if call_id in self.under_way:
            raise McpArgumentError(f"Call {call_id} is under way, so nothing was settled. Wait for it to end.")
        if found[0][0] not in _UNSETTLED:
            state = "done" if found[0][0] == Stored.DONE else "part of a finished row"
            raise McpArgumentError(f"Call {call_id} is {state}, so nothing was settled. Leave it out.")

    def mark_done(self, call_id: int, result: Any) -> None:
        """Mark a call as done, with `result`. Without one, keep the result that the server gave, if it gave one."""
        body = NO_RESULT if result is None else msgspec.json.encode(result)
        if result is None:
            given = self.store.read(
                "SELECT body, aftermath FROM endings WHERE id = ? AND aftermath NOTNULL", (call_id,)
            )
            if given and msgspec.json.decode(given[0][1], type=Aftermath).failure is None:
                body = given[0][0]
        self.store.write("UPDATE calls SET state = 'done', heard = 1, time = ? WHERE id = ?", (time.time(), call_id))
        self.store.write("INSERT OR REPLACE INTO endings VALUES (?, ?, NULL)", (call_id, body))

    def retry(self) -> int:
        """Mark every unknown write as not sent, so that the next run sends it. Return how many there were."""
        self.may_have_failures = True
        unknown = f"state = 'sent' AND writes AND id NOT IN ({self.ids_under_way})"
        return self.store.write(f"UPDATE calls SET state = 'notSent', heard = 1 WHERE {unknown}").rowcount

    def forget_reads(self) -> int:
        """Delete the stored reads, so that the next run makes them afresh. Return how many there were."""
        return self._forget(f"NOT writes AND tool != '{ONCE}' AND id NOT IN ({self.ids_under_way})")

    def _forget(self, condition: str) -> int:
        """Delete the calls that meet an SQL condition, with their endings. Return how many there were."""
        self.store.write(f"DELETE FROM endings WHERE id IN (SELECT id FROM calls WHERE {condition})")
        count = self.store.write(f"DELETE FROM calls WHERE {condition}").rowcount
        self.save_facts()
        return count


def superseded(name: str) -> McpArgumentError:
    """Build the error for a run that a later run, or the job's removal, has replaced."""
    return McpArgumentError(
        f"Job `{name}` has been run again, or removed, since this run of it began. Nothing was sent. "
        "Run its code again from the top."
    )
