import pytest


@pytest.fixture
def agent(configure, ledger):
    """A client of a new `crm`, on the module's daemon."""
    return configure({"crm": ledger.crm()})


@pytest.fixture
def name(request):
    """A job's name that no other test has."""
    return request.node.name


@pytest.fixture
def bank(configure, ledger):
    """A client of a new `bank`, on the module's daemon."""
    return configure({"bank": ledger.bank()})
