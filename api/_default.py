"""The default client, and the module-level functions that call it."""

import functools
import inspect
import os
from collections.abc import Callable
from typing import Concatenate, ParamSpec, TypeVar

from warmfs._client import Client
from warmfs.registry.settings.sources import STATS_VARIABLE

P = ParamSpec("P")
T = TypeVar("T")

# At most one entry. `setdefault` picks one client if threads race, with no lock that a fork could leave held.
_default: dict[None, Client] = {}

if os.environ.get(STATS_VARIABLE):
    from warmfs._tally import Tally

    _tally = Tally(os.environ[STATS_VARIABLE])


def default_client() -> Client:
    return _default.get(None) or _default.setdefault(None, Client())


def default_client_if_made() -> Client | None:
    return _default.get(None)


def on_default_client(method: Callable[Concatenate[Client, P], T]) -> Callable[P, T]:
    """A method of `Client` as a function of the `warmfs` module."""

    @functools.wraps(method)
    def function(*args: P.args, **kwargs: P.kwargs) -> T:
        return method(default_client(), *args, **kwargs)

    signature = inspect.signature(method)
    vars(function)["__signature__"] = signature.replace(parameters=list(signature.parameters.values())[1:])
    function.__module__, function.__qualname__ = "warmfs", method.__name__  # so that it pickles by name
    return function
