import asyncio
import inspect

import pytest

from tests.servers.fake_store import WAIT
from warmfs.aio import AsyncClient


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    """Runs a test that is a coroutine on a new loop."""
    if not inspect.iscoroutinefunction(test := pyfuncitem.obj):
        return None
    arguments = {name: pyfuncitem.funcargs[name] for name in inspect.signature(test).parameters}
    asyncio.run(asyncio.wait_for(test(**arguments), 3 * WAIT))
    return True


@pytest.fixture
def client(store, make_client):
    return store.client(make_client, block_size=2**16)


@pytest.fixture
def aio(client):
    return AsyncClient(client)
