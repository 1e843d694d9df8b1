"""Copies new and changed customers from SQLite to a file each. Run it every night; docs/jobs.md explains it."""

import json

from codemode import agent

shop, files = agent.sync.mcp.shop, agent.sync.mcp.files


def is_written(arguments):
    return "written" if arguments["content"] in files.read_multiple_files([arguments["path"]]).text else None


def as_file(row):
    return {"path": f"{row['country']}/{row['id']}.json", "content": json.dumps(row)}


with agent.sync.job("customers", recurring=True) as job:
    since = job.state.get("version", 0)
    select = shop.read_query.with_options(read_only=True, fresh=True)
    rows = select(f"select * from customers where version > {since}").parse()
    write = files.write_file.with_options(confirm=is_written)
    write.map(rows, arguments=as_file, key=["id", "version"], return_exceptions=True)
    job.state["version"] = max((row["version"] for row in rows), default=since)
