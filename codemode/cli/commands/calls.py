"""`codemode calls`."""

import click

from codemode.cli.output import (
    json_option,
    note,
    open_agent,
    print_json,
    print_table,
    under_config,
)


@click.command()
@click.option("--limit", type=click.IntRange(1, 10**6), default=50, show_default=True, help="How many of the latest.")
@click.option("--user", metavar="NAME", help="Only those of this user of `serve --http`.")
@click.option("--cell", metavar="ID", help="Only those of this cell of an agent.")
@click.option("--job", metavar="NAME", help="Only those of this job.")
@json_option
def calls(limit: int, user: str | None, cell: str | None, job: str | None, as_json: bool) -> None:
    """Show the journal: who called what, and how it ended."""
    records = open_agent(starts_servers=False).sync.calls(limit, user=user, cell=cell, job=job)
    if as_json:
        print_json(records)
        return
    extras = [name for name in ("user", "cell", "job", "approver") if any(getattr(record, name) for record in records)]
    rows = [
        (
            record.time[:19].replace("T", " "),
            record.client,
            *(getattr(record, name) or "-" for name in extras),
            f"{record.duration_ms:.0f}",
            "UNKNOWN !" if record.outcome == "unknown" else record.outcome,
            record.decision,
            f"{record.server}.{record.tool}({', '.join(record.argument_names)})",
        )
        for record in records
    ]
    header = ("TIME", "CLIENT", *map(str.upper, extras), "MS", "OUTCOME", "GUARD", "CALL")
    calls_meant = "such calls" if user or cell or job else "calls"
    print_table(header, rows, f"No {calls_meant} yet {under_config()}")
    if unknown := sum(record.outcome == "unknown" for record in records):
        note(f"\n! {unknown} of these may or may not have run. Check their effect before you repeat them.")
