"""Answers as well-known servers do, over made-up data. Its argument is the name that it reports."""

import json
import sys

NUMBER, TEXT = {"type": "integer"}, {"type": "string"}
NAMES = [f"name{number}" for number in range(7)]
TOOLS = {}


def tool(name=None, /, **properties):
    def add(function):
        TOOLS[name or function.__name__] = function, {"type": "object", "properties": properties}
        return function

    return add


def page_at(cursor):
    """Three names, and the cursor after them or None."""
    end = int(cursor or 0) + 3
    return NAMES[end - 3 : end], str(end) if end < len(NAMES) else None


def as_records(names):
    return [{"id": name} for name in names]


@tool(cursor=TEXT)
def conversations_history(cursor=None):
    names, following = page_at(cursor)
    lines = [f"1767225600.{name[-1]}5,,{name}," for name in names]
    return "MsgID,ThreadTs,Text,Cursor\n" + "\n".join(lines) + (following or "") + "\n"


@tool(cursor=NUMBER | {"default": 0})
def scan_keys(cursor=0):
    following, keys = {0: (6, []), 6: (2, NAMES[:4]), 2: (0, NAMES[3:])}[cursor]
    return {"cursor": following, "keys": keys, "total_scanned": len(keys), "scan_complete": following == 0}


@tool("API-post-search", start_cursor=TEXT)
def search_pages(start_cursor=None):
    names, following = page_at(start_cursor)
    return {"object": "list", "results": as_records(names), "next_cursor": following, "has_more": bool(following)}


@tool(offset=TEXT)
def list_comments(offset=None):
    names, following = page_at(offset)
    return {"comments": as_records(names), "offset": following}


@tool(page_token=TEXT, start_at=NUMBER)
def jira_search(page_token=None, start_at=0):
    names, following = page_at(page_token)
    return {"total": -1, "start_at": 0, "issues": as_records(names)} | (
        {"next_page_token": following} if following else {}
    )


@tool(after=TEXT)
def list_issues(after=None):
    names, following = page_at(after)
    info = {"hasNextPage": bool(following)} | ({"endCursor": following} if following else {})
    return {"issues": as_records(names), "pageInfo": info, "totalCount": len(NAMES)}


@tool(offset=NUMBER)
def chroma_get_documents(offset=0):
    names = page_at(offset)[0]
    columns = {"ids": names, "documents": names, "metadatas": [None] * len(names), "embeddings": None, "uris": None}
    return columns | {"included": ["documents", "metadatas"], "data": None}


@tool(offset=NUMBER)
def chroma_list_collections(offset=0):
    return "\n".join(page_at(offset)[0]) or "__NO_COLLECTIONS_FOUND__"


@tool()
def execute_sql():
    return "\n".join(["name", *NAMES])


@tool()
def get_sheet_data():
    values = [["name", "price"], *([name, "2"] for name in NAMES)]
    return {"spreadsheetId": "s1", "valueRanges": [{"range": "Wares", "values": values}]}


@tool()
def read_query():
    return "type: data\ndata_id: a1\ndata:\n" + "".join(f"- NAME: {name}\n" for name in NAMES)


@tool(at=TEXT)
def unheard_of(at=None):
    names, following = page_at(at)
    return {"mine": as_records(names), "theirs": as_records(["other"]), "bookmark": following}


@tool(id=NUMBER, version=TEXT, price={"type": "number"}, items={})
def echo(**given):
    return given


def answer(method, params):
    if method == "initialize":
        info = {"name": sys.argv[1], "version": "1"}
        return {"result": {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": info}}
    if method == "tools/list":
        return {"result": {"tools": [{"name": name, "inputSchema": schema} for name, (_, schema) in TOOLS.items()]}}
    if method != "tools/call":
        return {"error": {"code": -32601, "message": "No such method"}}
    reply = TOOLS[params["name"]][0](**params.get("arguments", {}))
    return {"result": {"content": [{"type": "text", "text": reply if isinstance(reply, str) else json.dumps(reply)}]}}


for line in sys.stdin:
    request = json.loads(line)
    if "id" in request:
        response = answer(request["method"], request.get("params", {}))
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **response}), flush=True)
