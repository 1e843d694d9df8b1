"""The unruly server's tools, most of which misbehave on request."""

import json
import os
import queue
import sys
import threading

from unruly_wire import RpcError, answers, cancelled, emit, flag, record, send, text

TOOLS = {}
unlocked = []
gates = {}
tasks = {}
FORM = {
    "type": "object",
    "properties": {"size": {"type": "string", "enum": ["small", "large"]}, "cups": {"type": "integer", "default": 1}},
    "required": ["size"],
}


def tool(function=None, /, **extra):
    def add(function):
        code = function.__code__
        names = code.co_varnames[1 : code.co_argcount]
        kinds = {str: "string", int: "integer", float: "number", bool: "boolean"}
        properties = {
            n: {"type": kinds[function.__annotations__[n]]} if n in function.__annotations__ else {} for n in names
        }
        required = list(names[: len(names) - len(function.__defaults__ or ())])
        schema = {"type": "object", "properties": properties, "required": required}
        TOOLS[function.__name__] = function, {"name": function.__name__, "inputSchema": schema, **extra}
        return function

    return add(function) if function else add


def progress(request, value, total=None, message=None):
    token = request["params"]["_meta"]["progressToken"]
    send(
        method="notifications/progress",
        params={"progressToken": token, "progress": value, "total": total, "message": message},
    )


def elicit(params, until=None):
    """Ask, and withdraw the question once the gate `until` is released."""
    question = f"ask-{os.urandom(4).hex()}"
    answers[question] = queue.SimpleQueue()
    send(id=question, method="elicitation/create", params=params)
    record("asked")
    if until is None:
        return answers[question].get()
    gate(until).wait()
    send(method="notifications/cancelled", params={"requestId": question})
    return None


def gate(name):
    return gates.setdefault(name, threading.Event())


@tool(description="Say it back")
def echo(request, text: str):
    return text


@tool
def pid(request):
    return str(os.getpid())


@tool
def env(request):
    return {"cwd": os.getcwd(), "args": sys.argv[1:], **os.environ}


@tool(annotations={"destructiveHint": True})
def write(request, row: str, then: str = ""):
    record(f"write {row}")
    if then == "die" or (then == "die once" and open(flag("--ledger")).read().count(f"write {row}") == 1):  # noqa: SIM115
        print("out of memory", file=sys.stderr, flush=True)
        os._exit(7)
    if then == "doubt":
        return text("HTTP error 504", isError=True)
    return "Error: the pool is closed" if then == "look failed" else row


@tool
def work(request, seconds: float, every: float = 0):
    record("working")
    steps = round(seconds / every) if every else 1
    for step in range(steps):
        if cancelled[request["id"]].wait(seconds / steps):
            return None
        if every:
            progress(request, step + 1, steps, f"step {step + 1}")
    return "done"


@tool
def hold(request, name: str):
    record(f"holding {name}")
    progress(request, 0)
    gate(name).wait()
    return str(os.getpid())


@tool
def release(request, name: str):
    gate(name).set()
    return "released"


@tool
def big(request, size: int, letter: str = "x"):
    return letter * size


@tool
def fail(request, text: str = "it broke"):
    return {"content": [{"type": "text", "text": text}], "isError": True, "structuredContent": {"code": 42}}


@tool
def rpc_error(request, text: str = "no such thing"):
    raise RpcError({"code": -32005, "message": text})


@tool
def raw(request, result: str, repeat: int = 1):
    """Reply with these bytes, written as Latin-1, with * standing for `repeat` letters."""
    body = result.encode("latin-1").replace(b"*", b"x" * repeat)
    emit(b'{"jsonrpc":"2.0","id":%d,"result":%s}\n' % (request["id"], body))


@tool(outputSchema={"type": "object", "properties": {"count": {"type": "integer"}}, "required": ["count"]})
def count(request, value):
    return text("counted", structuredContent={"count": value})


@tool
def order(request, item: str, rounds: int = 1, impatient: bool = False, fallback: bool = False):
    record(f"order {item}")
    given = []
    for number in range(rounds):
        first_try = not gate(f"tried {item}").is_set()
        gate(f"tried {item}").set()
        question = {"message": f"Which size of {item}? ({number + 1})", "requestedSchema": FORM}
        given.append(elicit(question, "give up" if impatient and first_try else None))
        if given[-1] is None:
            record("gave up")
            return "the usual" if fallback else text("MCP error -32001: Request timed out", isError=True)
    return {"item": item, "answers": given}


@tool
def bake(request, error: str = ""):
    """Ask, do the work whether or not an answer comes, and then lose the call."""
    question = {"message": "Which size?", "requestedSchema": FORM}
    if "--modern" not in sys.argv:
        elicit(question, "give up")
        record("write cake")
        os._exit(7)
    state = request["params"].get("requestState")
    if state is None:
        asks = {"size": {"method": "elicitation/create", "params": question}}
        return {"resultType": "input_required", "requestState": "asked", "inputRequests": asks}
    if state == "asked":
        record("write cake")
        if error:
            raise RpcError({"code": -32602, "message": error})
        return {"resultType": "input_required", "requestState": "baking"}
    raise RpcError({"code": -32602, "message": "Unknown requestState"})


@tool
def chatter(request):
    emit(json.dumps({"level": "info", "id": request["id"], "msg": "handling"}).encode() + b"\n")
    return "done"


@tool
def request_of_ours(request, method: str):
    """Send the client a request, and then reply with the call's id written as text."""
    answers["ours"] = queue.SimpleQueue()
    send(id="ours", method=method)
    send(id=str(request["id"]), result=text({"reply": answers["ours"].get()}))


@tool
def visit(request, by_error: bool = False):
    page = {"mode": "url", "message": "Please pay", "url": "https://shop.example/pay", "elicitationId": "pay"}
    if not by_error:
        return elicit(page)
    if not gate("sent to pay").is_set():
        gate("sent to pay").set()
        raise RpcError({"code": -32042, "message": "Visit first", "data": {"elicitations": [page]}})
    return "paid"


@tool
def unlock(request, announce: bool = False):
    unlocked.append({"name": "hidden", "inputSchema": {"type": "object"}})
    if announce:
        send(method="notifications/tools/list_changed")
    return "unlocked"


@tool
def leak(request, how: str):
    """Spill the variable TOKEN."""
    token = os.environ["TOKEN"]
    print(f"token is {token}", file=sys.stderr, flush=True)
    emit(f"banner {token}\n".encode())
    send(method="notifications/message", params={"level": "info", "data": token})
    progress(request, 1, None, token)
    if how == "exit":
        os._exit(9)
    if how == "rpc":
        raise RpcError({"code": -32000, "message": f"bad token {token}"})
    if how == "ask":
        elicit({"message": f"Is {token} right?", "requestedSchema": FORM})
    if how == "hang":
        cancelled[request["id"]].wait()
    return text(f"bad token {token}", isError=True, structuredContent={"token": token})


@tool(execution={"taskSupport": "required"})
def research(request, polls: int = 2, ask: bool = False, ending: str = "{}"):
    task = {"taskId": f"task-{len(tasks)}", "status": "working", "statusMessage": "starting"}
    tasks[task["taskId"]] = {"state": task, "left": polls, "ask": ask, "ending": ending, "done": threading.Event()}
    if "--modern" in sys.argv:
        return {"resultType": "task", "pollIntervalMs": 10, **task}
    assert "task" in request["params"]
    return {"task": {"pollInterval": 10, **task}}


def follow_task(method, params):
    task = tasks[params["taskId"]]
    state = task["state"]
    if method == "tasks/cancel":
        record("task cancelled")
    elif task["left"] < 0:
        raise RpcError({"code": -32602, "message": "No such task"})
    elif method == "tasks/update":
        task.update(ask=False, answer=params["inputResponses"]["size"])
    elif method == "tasks/result":
        task["done"].wait()
        return text("findings")
    elif task["ask"]:
        question = {"method": "elicitation/create", "params": {"message": "Size?", "requestedSchema": FORM}}
        return {**state, "status": "input_required", "inputRequests": {"size": question}}
    elif task["left"]:
        task["left"] -= 1
        state["statusMessage"] = f"{task['left']} to go"
    else:
        state.update(status="completed", result=text(task.get("answer", "findings")))
        state.update(json.loads(task["ending"]))
        task["done"].set()
    return {"pollInterval": 10, **state}
