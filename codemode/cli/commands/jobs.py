"""`codemode jobs`."""

import json

import click

from codemode.base.text import count_of, inert, inert_json, one_line
from codemode.cli.output import ask_daemon, json_option, note, open_agent, print_json, print_table, say
from codemode.client.stored_values import as_tool_result
from codemode.jobs.job import JobName
from codemode.system import commands
from codemode.wire import operations as ops
from codemode.wire.jobs import JobDetails, JobSummary, Verdict

_profile_option = click.option("--profile", metavar="NAME", help="The profile that the job ran under.")
_user_option = click.option("--user", metavar="NAME", help="The user of `serve --http` whose job it is.")
_MAX_FAILURES_SHOWN = 20


@click.group()
def jobs() -> None:
    """Look at what jobs remember, and settle what they do not know."""


@jobs.command("list")
@json_option
def list_jobs(as_json: bool) -> None:
    """List this config's jobs, with how their calls ended."""
    found = ask_daemon(open_agent(starts_servers=False), ops.ListJobs())
    if as_json:
        print_json(found)
    elif found:
        _table(found)
    else:
        note("No jobs. `async with agent.job(NAME):` and `tool.map(rows, job=NAME)` make one.")


def _table(found: list[JobSummary]) -> None:
    """Print a table with one row for each job."""
    rows = [
        (
            job.name,
            job.user or "-",
            job.profile or "-",
            job.done,
            job.failed,
            job.unknown,
            job.under_way,
            job.time[:19].replace("T", " "),
            _status(job),
            job.source or "-",
        )
        for job in found
    ]
    print_table(
        ("JOB", "USER", "PROFILE", "DONE", "FAILED", "UNKNOWN", "UNDER WAY", "LATEST RUN", "STATUS", "FROM"), rows
    )


def _status(job: JobSummary) -> str:
    if job.running:
        return "running"
    if job.finished:
        return "finished"
    return "stopped" if job.stopped else "unfinished"


@jobs.command()
@click.argument("name")
@_profile_option
@_user_option
@click.option("--check", is_flag=True, help="Exit with 1 if anything is failed, unknown or unfinished.")
@json_option
def show(name: str, profile: str | None, user: str | None, check: bool, as_json: bool) -> None:
    """Show a job's calls that failed, or whose outcome is unknown."""
    job = ask_daemon(open_agent(starts_servers=False), ops.ShowJob(name, profile, user))
    if as_json:
        print_json(job)
    else:
        _print_details(job)
    if check and (job.failed or job.unknown or not job.finished):
        raise SystemExit(1)


def _print_details(job: JobDetails) -> None:
    """Print a job's summary, its failed, unsent and unknown calls, and the commands that settle them."""
    _table([job])
    if job.stopped:
        say(f"\nStopped: {inert(job.stopped)}")
    failed, not_sent = job.failed_calls[:_MAX_FAILURES_SHOWN], job.not_sent_calls[:_MAX_FAILURES_SHOWN]
    for heading, calls in (("Failed", failed), ("Not sent", not_sent), ("Unknown", job.unknown_calls)):
        if calls:
            say(f"\n{heading}:")
        for call in calls:
            key = f"  key {one_line(call.key, 80)}" if call.key else ""
            arguments = inert_json(json.dumps(call.arguments, ensure_ascii=False))
            say(f"  {call.id}  {call.server}.{call.tool} {arguments}{key}")
            say(f"    {one_line(call.error or 'The daemon ended while it was under way.', 200)}")
    if job.failed > _MAX_FAILURES_SHOWN:
        note(f"\n--json has the other {job.failed - _MAX_FAILURES_SHOWN:,} failures.")
    if job.not_sent > _MAX_FAILURES_SHOWN:
        note(f"\n--json has the other {job.not_sent - _MAX_FAILURES_SHOWN:,} calls that were not sent.")
    settle = commands.join(
        ["codemode", "jobs", "settle", job.name, "ID", *JobName(job.name, job.profile, job.user).options]
    )
    if job.unknown:
        note(f"\nUnknown calls may have run. Find out, and then say so: `{settle} --ran`, or with --not-run.")
    if job.failed:
        note(f"\nA failed call stays until a run sends it again. If none will, leave it out: `{settle} --skip`.")
    if job.not_sent:
        note(
            "\nA call that was not sent waits for the next run. No run sends it if its row is gone, or caught its "
            f"error and finished. Then make the call yourself and say `{settle} --ran`, or leave it out with --skip."
        )


@jobs.command()
@click.argument("name")
@click.argument("ids", metavar="ID...", nargs=-1, required=True, type=click.IntRange(0, 2**62))
@click.option("--ran", is_flag=True, help="They did run, and count as done.")
@click.option("--not-run", is_flag=True, help="They did not run, so the next run sends them.")
@click.option("--skip", is_flag=True, help="Leave them out, whether or not they ran.")
@click.option("--result", metavar="TEXT", help="With --ran: the text or JSON that stands as their result.")
@_profile_option
@_user_option
def settle(
    name: str,
    ids: tuple[int, ...],
    ran: bool,
    not_run: bool,
    skip: bool,
    result: str | None,
    profile: str | None,
    user: str | None,
) -> None:
    """Say how some calls really ended. `jobs show` has their ids."""
    if ran + not_run + skip != 1:
        raise click.UsageError("Give one of --ran, --not-run and --skip.")
    if result is not None and not ran:
        raise click.UsageError("Only a call that ran has a --result.")
    verdict: Verdict
    if ran:
        verdict = "ran"
    elif not_run:
        verdict = "notRun"
    else:
        verdict = "skip"
    body = None if result is None else as_tool_result("--result", result)
    ask_daemon(open_agent(starts_servers=False), ops.SettleCalls(name, list(ids), verdict, body, profile, user))
    note(f"Settled {count_of(len(set(ids)), 'call')}. Run the job again.")


@jobs.command()
@click.argument("name")
@_profile_option
@_user_option
def accept(name: str, profile: str | None, user: str | None) -> None:
    """Let a job go on whose rerun was stopped as not to be trusted."""
    accepted = ask_daemon(open_agent(starts_servers=False), ops.AcceptJob(name, profile, user))
    note(f"Accepted: {accepted}\nRun the job again." if accepted else "Its latest run was not stopped.")


@jobs.command("forget-reads")
@click.argument("name")
@_profile_option
@_user_option
def forget_reads(name: str, profile: str | None, user: str | None) -> None:
    """Have a job's next run make its reads again. Its writes stay remembered."""
    count = ask_daemon(open_agent(starts_servers=False), ops.ForgetReads(name, profile, user))
    note(f"Forgot {count_of(count, 'read')}.")


@jobs.command()
@click.argument("name")
@_profile_option
@_user_option
def retry(name: str, profile: str | None, user: str | None) -> None:
    """Take all of a job's unknown calls as not run, so that its next run sends them again."""
    count = ask_daemon(open_agent(starts_servers=False), ops.RetryJob(name, profile, user))
    note(f"Forgot {count_of(count, 'unknown call')}. Run the job again." if count else "It has no unknown call.")


@jobs.command()
@click.argument("name")
@_profile_option
@_user_option
def remove(name: str, profile: str | None, user: str | None) -> None:
    """Delete all that a job remembers. Its next run sends every call again."""
    ask_daemon(open_agent(starts_servers=False), ops.RemoveJob(name, profile, user))
    note(f"Removed job `{name}`.")
