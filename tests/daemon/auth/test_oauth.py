import asyncio
import re
import subprocess

import pytest

from codemode import McpAuthRequiredError, McpConfigError, McpConnectionError, McpError
from codemode.client.control import stop_daemon
from support.project import BIN, eventually
from support.servers import browse, free_port, guarded
from support.system import browser_running


@pytest.fixture(scope="module")
def running():
    with guarded() as server:
        yield server


@pytest.fixture
def issuer(running):
    running.control(reset=True)
    return running


@pytest.fixture
def connect(configure, issuer):
    """A signed-out client of the guarded server."""

    def make(**entry):
        agent = configure({"s": {"url": issuer.url, **entry}}).sync
        agent.servers["s"].sign_out()
        issuer.control(reset=True)
        return agent

    return make


def sign_in(agent, server="s"):
    flow = agent.servers[server].sign_in(open_browser=False)
    assert "signed in" in browse(flow.url).text
    flow.wait()


def auth_of(agent):
    return agent.mcp.list().servers[0].auth


@pytest.mark.parametrize("protocol", ["auto", "legacy"])
def test_from_signed_out_to_signed_in_and_back(connect, issuer, shared_project, protocol):
    agent = connect(protocol=protocol)
    with pytest.raises(McpAuthRequiredError, match="codemode servers login s"):
        agent.mcp.s.write("a")
    assert auth_of(agent) == "signedOut"
    shared_project.cli("call", "s.write", "row=a", code=4)
    flow = agent.servers["s"].sign_in(open_browser=False)
    assert auth_of(agent) == "signingIn"
    browse(flow.url)
    flow.wait()
    assert (auth_of(agent), agent.mcp.list().servers[0].error) == ("signedIn", None)
    assert agent.mcp.s.write("a").text == "a"
    stored = b"".join(file.read_bytes() for file in shared_project.home.rglob("*") if file.is_file())
    assert not any(token.encode() in stored for token in issuer.control()["issued"])
    shared_project.cli("servers", "logout", "s")
    assert issuer.count("revoked") and auth_of(agent) == "signedOut"
    with pytest.raises(McpAuthRequiredError):
        agent.mcp.s.write("b")


def test_only_signing_in_opens_a_browser_and_all_share_one_flow(connect, shared_project, monkeypatch, tmp_path):
    agent, opened = connect(), tmp_path / "opened"
    (script := tmp_path / "browser.py").write_text(f"import sys; print(sys.argv[1], file=open({str(opened)!r}, 'a'))")
    browser = browser_running(script)

    async def ten(action):
        return await asyncio.gather(*(action(shared_project.agent()) for _ in range(10)), return_exceptions=True)

    assert {type(error) for error in asyncio.run(ten(lambda it: it.mcp.s.write("a")))} == {McpAuthRequiredError}
    shared_project.cli("call", "s.write", "row=a", code=4, env={"BROWSER": browser})
    assert not opened.exists()
    [url] = {flow.url for flow in asyncio.run(ten(lambda it: it.servers["s"].sign_in(open_browser=False)))}
    monkeypatch.setenv("BROWSER", browser)
    with subprocess.Popen([BIN / "codemode", "servers", "login", "s"], stdin=subprocess.DEVNULL) as login:
        assert eventually(lambda: opened.exists() and opened.read_text().strip()) == url
        browse(url)
    assert login.returncode == 0 and auth_of(agent) == "signedIn"


def test_a_pasted_address_finishes_a_login_on_a_remote_machine(connect):
    agent = connect()
    command = [BIN / "codemode", "servers", "login", "s", "--no-browser"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as login:
        login.communicate(browse(login.stdout.readline().strip(), follow=False).headers["location"] + "\n")
    assert login.returncode == 0 and agent.mcp.s.write("a").text == "a"


def test_a_callback_with_the_wrong_state_is_refused_and_the_flow_goes_on(connect):
    agent = connect()
    flow = agent.servers["s"].sign_in(open_browser=False)
    real = browse(flow.url, follow=False).headers["location"]
    forged = re.sub("state=[^&]+", "state=forged", real)
    assert browse(forged).status_code == 400
    with pytest.raises(McpError, match="not the answer"):
        flow.finish(forged)
    assert auth_of(agent) == "signingIn"
    flow.finish(real.removeprefix("http://"))
    assert auth_of(agent) == "signedIn"


def test_a_refusal_in_the_browser_ends_the_flow(connect):
    agent = connect()
    flow = agent.servers["s"].sign_in(open_browser=False)
    browse(re.sub("code=[^&]+", "error=access_denied", browse(flow.url, follow=False).headers["location"]))
    with pytest.raises(McpAuthRequiredError, match="access_denied"):
        flow.wait()
    assert auth_of(agent) == "signedOut"


def test_fifty_calls_through_two_daemons_refresh_once(connect, issuer, shared_project):
    sign_in(connect())
    other = shared_project.folder / "other.json"
    other.write_text(shared_project.config.read_text())
    agents = [shared_project.agent(config=config) for config in (shared_project.config, other) * 2]

    async def write(count):
        return await asyncio.gather(*(agents[row % 4].mcp.s.write(f"many {count} {row}") for row in range(count)))

    asyncio.run(write(4))
    issuer.control(expire=True)
    asyncio.run(write(50))
    assert issuer.count("refreshed") == 1
    assert sum(row.startswith("many 50") for row in issuer.control()["rows"]) == 50
    stop_daemon(other)


async def test_a_call_that_ends_in_mid_refresh_costs_no_tokens(connect, issuer, shared_project):
    agent = connect()
    sign_in(agent)
    agent.mcp.s.write("a")
    issuer.control(expire=True, slow=True)
    other = shared_project.agent()
    call = asyncio.ensure_future(other.mcp.s.write("b"))
    await asyncio.to_thread(eventually, lambda: issuer.count("refreshed"))
    call.cancel()
    await asyncio.wait([call])
    await other.mcp.list()
    issuer.control(slow=False)
    assert (agent.mcp.s.write("c").text, issuer.count("refreshed")) == ("c", 1)


def test_a_restart_refreshes_silently_and_an_outage_costs_no_tokens(connect, issuer, shared_project):
    agent = connect()
    issuer.control(lifetime=1)
    sign_in(agent)
    shared_project.stop_daemon()
    issuer.control(expire=True, outage=True, lifetime=3600)
    with pytest.raises(McpConnectionError, match="tokens are kept"):
        agent.mcp.s.write("a")
    assert auth_of(agent) == "signedIn"
    issuer.control(outage=False)
    eventually(lambda: agent.servers["s"].ping(), 60)
    assert (agent.mcp.s.write("a").text, issuer.count("refreshed")) == ("a", 1)


def test_a_server_that_keeps_refusing_new_tokens_is_not_refreshed_for_ever(connect, issuer):
    agent = connect()
    sign_in(agent)
    for row in "abc":
        issuer.control(expire=True)
        assert agent.mcp.s.write(row).text == row
    issuer.control(expire=True)
    with pytest.raises(McpAuthRequiredError, match="no longer accepts"):
        agent.mcp.s.write("d")
    assert (issuer.count("refreshed"), auth_of(agent)) == (3, "signedOut")


def test_a_tool_that_needs_more_scopes_gets_them_by_signing_in_again(connect):
    agent = connect()
    sign_in(agent)
    with pytest.raises(McpAuthRequiredError, match="more permissions"):
        agent.mcp.s.administer()
    assert agent.mcp.s.write("a").text == "a"
    sign_in(agent)
    assert agent.mcp.s.administer().text == "administered"


@pytest.fixture
def entries(project, issuer):
    """A client, in a home with no sign-ins, of several entries for one URL, each with its `oauth`."""
    return lambda **all: (
        project.write({name: {"url": issuer.url, "oauth": it} for name, it in all.items()}).agent().sync
    )


def states(agent):
    return {server.name: server.auth == "signedIn" for server in agent.mcp.list().servers}


def test_accounts_at_one_url_sign_in_and_out_apart(entries):
    agent = entries(s={}, same={}, work={"account": "work"}, local={"account": "local"})
    sign_in(agent)
    assert agent.mcp.same.write("a").text == "a"
    with pytest.raises(McpAuthRequiredError, match="login work"):
        agent.mcp.work.write("b")
    sign_in(agent, "work")
    assert states(agent) == {"s": True, "same": True, "work": True, "local": False}
    agent.servers["s"].sign_out()
    assert states(agent) == {"s": False, "same": False, "work": True, "local": False}
    assert agent.mcp.work.write("c").text == "c"


def test_an_entry_never_has_a_wider_token_than_its_scopes(entries):
    agent = entries(s={}, narrow={"scopes": ["read"]}, wide={"scopes": ["read", "admin"]})
    sign_in(agent, "wide")
    assert agent.mcp.wide.administer().text == "administered"
    with pytest.raises(McpAuthRequiredError, match="login narrow"):
        agent.mcp.narrow.administer()
    # A common sign-in, which is all that older versions stored, serves for as long as it is narrow enough.
    sign_in(agent)
    assert agent.mcp.narrow.write("a").text == "a"
    with pytest.raises(McpAuthRequiredError):
        agent.mcp.s.administer()
    sign_in(agent)
    with pytest.raises(McpAuthRequiredError, match="login narrow"):
        agent.mcp.narrow.administer()
    for _ in range(2):
        sign_in(agent, "narrow")
        with pytest.raises(McpAuthRequiredError, match=r"`oauth\.scopes` allow.*add `admin`"):
            agent.mcp.narrow.administer()
    assert agent.mcp.narrow.write("b").text == "b"
    agent.servers["narrow"].sign_out()
    assert states(agent) == {"s": True, "narrow": False, "wide": True}


@pytest.mark.parametrize("fixed_port", [False, True])
def test_a_forgotten_registration_is_made_again(connect, issuer, fixed_port):
    agent = connect(oauth={"callbackPort": free_port() if fixed_port else 0})
    sign_in(agent)
    issuer.control(forget=True)
    with pytest.raises(McpAuthRequiredError):
        agent.mcp.s.write("a")
    assert auth_of(agent) == "signedOut"
    sign_in(agent)
    assert (agent.mcp.s.write("a").text, issuer.count("registered")) == ("a", 2)


def test_without_registration_the_config_keys_are_named(connect, issuer):
    agent = connect()
    issuer.control(registration=False)
    with pytest.raises(McpConfigError, match=r"oauth\.clientId"):
        agent.servers["s"].sign_in(open_browser=False)


@pytest.mark.parametrize(
    "client",
    [
        {"clientId": "configured", "clientSecret": "configured-client-secret"},
        {"clientMetadataUrl": "https://app.example/c.json"},
    ],
)
def test_a_known_client_needs_no_registration(connect, issuer, shared_project, client):
    port = free_port()
    agent = connect(oauth={**client, "callbackPort": port})
    issuer.control(callback=f"http://localhost:{port}/callback")
    sign_in(agent)
    issuer.control(expire=True)
    assert (agent.mcp.s.write("a").text, issuer.count("registered"), issuer.count("refreshed")) == ("a", 0, 1)


def test_a_client_of_another_issuer_is_not_used(connect, issuer):
    other = issuer.url.replace("/mcp", "/other")
    agent = connect(oauth={"clientId": "configured", "clientSecret": "configured-client-secret", "issuer": other})
    with pytest.raises(McpAuthRequiredError, match=rf"not your client's issuer\. The client's is {other}\. Set `oauth"):
        agent.servers["s"].sign_in(open_browser=False)


def test_client_credentials_need_no_person(connect, issuer, configure):
    client = {"grant": "client_credentials", "clientId": "configured"}
    agent = connect(oauth={**client, "clientSecret": "configured-client-secret"})
    assert agent.mcp.s.write("a").text == "a"
    issuer.control(expire=True)
    assert (agent.mcp.s.write("b").text, auth_of(agent)) == ("b", "signedIn")
    assert agent.servers["s"].sign_in().url is None
    with pytest.raises(McpAuthRequiredError, match="invalid_client"):
        connect(oauth={**client, "clientSecret": "the-wrong-secret"}).mcp.s.write("c")
    corrected = {"url": issuer.url, "oauth": {**client, "clientSecret": "configured-client-secret"}}
    assert configure({"s": corrected}).sync.mcp.s.write("d").text == "d"


def test_an_issuer_that_departs_from_the_specification_is_met_by_the_keys_that_the_errors_name(connect, issuer):
    callback = f"http://127.0.0.1:{free_port()}/oauth/done"
    settings = {"clientId": "configured", "clientSecret": "configured-client-secret", "redirectUri": callback}

    def attempt(**more):
        agent = connect(oauth=settings | more)
        issuer.control(entra=True, callback=callback)
        flow = agent.servers["s"].sign_in(open_browser=False)
        browse(flow.url)
        flow.wait()
        return agent, flow.url

    with pytest.raises(McpAuthRequiredError, match=r"S256\. If .*`oauth.assumePkce`"):
        attempt()
    with pytest.raises(McpAuthRequiredError, match=r"`oauth.resource`"):
        attempt(assumePkce=True)
    agent, url = attempt(assumePkce=True, resource=False)
    issuer.control(expire=True)
    assert agent.mcp.s.write("a").text == "a" and "resource=" not in url
    other = connect(oauth={"resource": "api://tracker"}).servers["s"].sign_in(open_browser=False)
    assert "resource=api%3A%2F%2Ftracker" in other.url
