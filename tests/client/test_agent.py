import asyncio
import gc
import inspect
import multiprocessing
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import codemode
from codemode import McpArgumentError, McpConnectionError, McpError, McpNotFoundError, McpTimeoutError
from support.project import alive
from support.servers import unruly


@pytest.fixture
def agent(configure):
    return configure({"my-server": unruly(env={"TOKEN": "a-private-token"}), "list": unruly()})


async def test_every_way_to_call(agent):
    server = agent.mcp.my_server
    results = [
        await server.echo(text="hi"),
        await server.echo("hi"),
        await server.echo({"text": "hi"}, {"timeout_ms": 5000}),
        await server.echo.with_options(timeoutMs=5000)(text="hi"),
        await agent.mcp["list"]["echo"](text="hi"),
        await agent.mcp.server("myServer").call("echo", {"text": "hi"}, {"timeout_ms": 5000}),
        agent.sync.mcp.my_server.echo(text="hi"),
    ]
    expected = {"content": [{"type": "text", "text": "hi"}], "structuredContent": None, "labels": ["src:mcp"]}
    assert [result.to_dict() for result in results] == [expected | {"text": "hi", "data": "hi"}] * 7


@pytest.mark.parametrize(
    ("args", "kwargs", "words"),
    [
        (({"text": "a"}, {"timeot_ms": 1}), {}, "Did you mean `timeout_ms`"),
        (({"text": "a"}, {"timeout_ms": -1}), {}, "positive number"),
        (({"text": "a"}, "b"), {}, "only options may follow"),
        (({"text": "a"},), {"text": "b"}, "both"),
        (("a",), {"timeout_ms": 5}, "with_options"),
        ((), {"text": float("nan")}, "Argument `text`"),
    ],
)
def test_a_wrong_call_says_what_to_do(agent, args, kwargs, words):
    with pytest.raises(McpArgumentError, match=words) as refused:
        agent.sync.mcp.my_server.echo(*args, **kwargs)
    assert refused.value.tool == "echo"


def test_a_call_that_is_dropped_in_a_cycle_is_mentioned_in_our_words_alone(configure, recwarn):
    gc.collect()
    recwarn.clear()
    cycle = [configure({}).mcp.s.echo("never")]
    cycle.append(cycle)
    del cycle
    gc.collect()
    [warning] = [str(it.message) for it in recwarn if "await" in str(it.message)]
    assert "s.echo" in warning


def test_threads_and_loops_share_one_agent(agent):
    async def echo(number):
        return (await agent.mcp.my_server.echo(str(number))).text

    def either_way(number):
        return asyncio.run(echo(number)) if number % 2 else agent.sync.mcp.my_server.echo(str(number)).text

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(either_way, range(64))) == list(map(str, range(64)))
    assert len({call.client for call in agent.sync.calls(64)}) == 1


def test_a_forked_child_gets_links_of_its_own(agent, shared_project):
    script = """
import asyncio, os
from codemode import agent

async def echo(text):
    assert [(await agent.mcp.my_server.echo(text)).text for _ in range(50)] == [text] * 50

loop = asyncio.new_event_loop()
loop.run_until_complete(echo("before"))
agent.sync.mcp.list()
if (child := os.fork()) == 0:
    asyncio.run(echo("child"))
    os._exit(agent.sync.mcp.my_server.echo("child").text != "child")
loop.run_until_complete(echo("parent"))
print(os.waitpid(child, 0)[1], agent.sync.mcp.my_server.echo("after").text)
"""
    assert shared_project.python(script).stdout == "0 after\n"


def test_an_interrupted_blocking_call_keeps_the_client_and_its_private_servers(configure, shared_project, ledger):
    configure({})
    server = shared_project.agent(servers={"own": ledger.server()}).sync.mcp.own
    pid = server.pid().text

    def interrupt(*_):
        assert threading.current_thread() is threading.main_thread()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        server.work.with_options(on_progress=interrupt)(60, 0.01)
    ledger.wait_for("cancelled")
    assert server.pid().text == pid


def test_a_closed_agent_says_so(agent):
    agent.sync.close()
    with pytest.raises(McpConnectionError, match="closed"):
        agent.sync.mcp.list()


def test_closing_ends_a_call_that_another_thread_waits_for(configure, shared_project, ledger):
    configure({})
    agent = shared_project.agent(servers={"own": ledger.server()}).sync
    with ThreadPoolExecutor(1) as pool:
        call = pool.submit(agent.mcp.own.work, 60)
        ledger.wait_for("working")
        agent.close()
        assert isinstance(call.exception(), McpConnectionError) and not any(map(alive, ledger.pids()))


def test_a_disconnected_private_server_stays_gone_under_a_new_daemon(configure, shared_project):
    agent, command = configure({}).sync, [unruly()["command"], *unruly()["args"]]
    old = agent.connect(*command)
    agent.servers[old.name].disconnect()
    shared_project.stop_daemon()
    agent.servers[old.name].disconnect()
    assert agent.connect(*command).name != old.name
    with pytest.raises(McpNotFoundError):
        old.pid()


def test_every_error_pickles_whole():
    kinds = [kind for _, kind in inspect.getmembers(codemode, inspect.isclass) if issubclass(kind, McpError)]
    errors = [kind("what", server="s", tool="t") for kind in kinds] + [McpTimeoutError("late", outcome_unknown=True)]
    assert len(kinds) == 13
    for error in errors:
        copy = pickle.loads(pickle.dumps(error))
        assert (type(copy), str(copy), vars(copy)) == (type(error), str(error), vars(error))


def test_tools_pickle_as_references_for_multiprocessing(agent, shared_project):
    private = shared_project.agent(servers={"own": unruly(env={"TOKEN": "a-private-token"})}).sync.mcp.own
    pid = private.pid().text
    assert b"a-private-token" not in pickle.dumps([private, agent.mcp, agent.mcp.my_server.echo])
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert [result.text for result in pool.map(agent.sync.mcp.my_server.echo, ["a", "b"])] == ["a", "b"]
        assert pool.apply(private.pid).text == pid


def test_dask_workers_call_through_the_daemon_within_the_profile(shared_project):
    shared_project.write({"s": unruly()}, profiles={"p": {"tools": {"s.echo": {}}}})
    script = shared_project.folder / "cluster.py"
    script.write_text("""
from codemode import Agent
from distributed import Client

async def shout(tool, text):
    return (await tool(text)).text.upper()

if __name__ == "__main__":
    agent = Agent(profile="p")
    with Client(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as dask:
        echoes = dask.map(lambda text, s: s.echo(text), ["a", "b"], s=agent.sync.mcp.s)
        print([result.text for result in dask.gather(echoes)])
        print([result.text for result in dask.gather(dask.map(agent.sync.mcp.s.echo, ["c"]))])
        print(dask.submit(shout, agent.mcp.s.echo, "d").result())
        print(type(dask.submit(lambda s: s.pid(), agent.sync.mcp.s).exception()).__name__)
""")
    assert shared_project.run(["python", script]).stdout.splitlines() == [
        "['a', 'b']",
        "['c']",
        "D",
        "McpNotFoundError",
    ]


@pytest.mark.parametrize(
    "code",
    [
        "from codemode import agent; agent.sync.mcp.list(); agent.sync.mcp.my_server.echo('hi')",
        "from codemode.cli.main import run; assert run(['servers', 'list']) == run(['call', 'list.pid']) == 0",
        "from codemode.cli.main import run; assert run(['tools', 'list']) == run(['tools', 'show', 'list.echo']) == 0",
    ],
)
def test_everyday_use_imports_nothing_heavy(agent, shared_project, code):
    loaded = shared_project.python(f"{code}; import sys; print(*sys.modules, file=sys.stderr)").stderr.split()
    assert "codemode" in loaded and not {"mcp", "pydantic", "asyncio", "IPython"} & set(loaded)
    # The readers compile about a hundred regular expressions.
    assert "codemode.results.readers" not in loaded
