"""A host that starts `serve` with only a few of its own variables."""

from support.hosts import model_of
from support.servers import HERE, unruly


def test_a_variable_that_the_host_held_back_is_named_with_the_host(project):
    project.write({"s": unruly(env={"TOKEN": "${HELD_BACK}"})})
    with model_of() as model:
        assert "have the host pass HELD_BACK on" in model.run("await agent.mcp.s.env()")


def test_so_is_the_variable_that_finds_the_keyring(project, tmp_path, monkeypatch):
    (keyring := tmp_path / "keyring").mkdir()
    monkeypatch.delenv("DBUS_SESSION_BUS_ADDRESS", raising=False)
    project.variables.update(
        KEYRING=str(keyring), PYTHONPATH=str(HERE), PYTHON_KEYRING_BACKEND="file_keyring.FileKeyring"
    )
    project.write({"s": unruly(env={"TOKEN": "${secret:api}"})}).cli("secrets", "set", "api", stdin="a-long-value")
    project.stop_daemon()
    project.variables.clear()
    with model_of() as model:
        assert "started without DBUS_SESSION_BUS_ADDRESS" in model.run("await agent.mcp.s.env()")
