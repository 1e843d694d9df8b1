import asyncio
import gc
import inspect
import os
import sys

import pytest
from hypothesis import settings

from codemode.system import detaching
from codemode.system.startup import start_quickly
from support import forking
from support.ledger import Ledger
from support.project import Project
from support.skips import reason_to_skip

start_quickly()
settings.register_profile("quick", derandomize=True, max_examples=100, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(autouse=True, scope="session")
def _never_the_users_own_state(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CODEMODE_HOME", str(tmp_path_factory.mktemp("home")))
        patch.delenv("CODEMODE_CONFIG", raising=False)
        patch.delenv("CODEMODE_SOCKET", raising=False)
        # The tests read their own files as UTF-8. What they start must manage with the system's code page.
        patch.delenv("PYTHONUTF8", raising=False)
        yield


@pytest.fixture(autouse=True, scope="session")
def _fork_daemons_and_commands(request):
    if sys.platform != "linux" or request.config.getoption("--cold"):
        yield
        return
    with forking.fork_server() as address, pytest.MonkeyPatch.context() as patch:
        patch.setenv(forking.ADDRESS, address)
        patch.setattr(detaching, "start_detached", forking.start_detached)
        yield


@pytest.fixture(autouse=True)
def _start_cold_if_marked(request, monkeypatch):
    if request.node.get_closest_marker("cold"):
        monkeypatch.delenv(forking.ADDRESS, raising=False)


def pytest_addoption(parser):
    parser.addoption("--cold", action="store_true", help="start every daemon and command as a new Python")


@pytest.fixture
def project(tmp_path):
    """A project of this test's own."""
    with Project(tmp_path).active() as project:
        yield project


@pytest.fixture(scope="module")
def shared_project(tmp_path_factory):
    """One project, and so one daemon, for a whole module."""
    with Project(tmp_path_factory.mktemp("shared")).active() as project:
        yield project


def group_of(item):
    """Tests that share a daemon or a kernel go to one worker."""
    return "kernel" if item.path.parent.name == "kernel" else item.path.stem.removeprefix("test_")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        item.add_marker(pytest.mark.xdist_group(group_of(item)))
        if reason := reason_to_skip(item.nodeid):
            item.add_marker(pytest.mark.skip(reason=reason))
    # The longest go first, so that no worker starts one when the others are about to finish.
    longest = ["kernel", "serve", "lifetime", "server", "sandbox", "oauth", "real_servers", "docs", "secrets", "soak"]
    items.sort(key=lambda item: [*longest, group_of(item)].index(group_of(item)))


def pytest_collection_finish():
    """Or each collection of garbage would walk every module that the tests import."""
    gc.freeze()


def pytest_pyfunc_call(pyfuncitem):
    if inspect.iscoroutinefunction(pyfuncitem.obj):
        names = inspect.signature(pyfuncitem.obj).parameters
        asyncio.run(pyfuncitem.obj(**{name: pyfuncitem.funcargs[name] for name in names}))
        return True
    return None


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and os.environ.get("CI") and not reason_to_skip(item.nodeid):
        report.outcome, report.longrepr = "failed", f"Under CI, a skip is a failure: {report.longrepr}"
    return report


@pytest.fixture
def ledger(tmp_path):
    return Ledger(tmp_path / "ledger")


@pytest.fixture
def configure(shared_project):
    """Give the module's daemon a new config, and return a new client of it."""
    return lambda servers, **settings: shared_project.write(servers, **settings).agent()
