import pytest


@pytest.fixture
def machine(store, make_client):
    """Makes clients of the fake store that have nothing in common but the shared cache."""

    def make(server, **options):
        options = {"block_size": "64KiB", "shared_cache": getattr(server, "url", server)} | options
        return store.client(make_client, **options)

    return make
