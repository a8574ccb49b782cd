"""Views of a client: its caches and threads, under an fsspec filesystem's `storage_options`."""

import weakref
from collections.abc import Iterator, Mapping
from typing import Any

from warmfs._client import Client
from warmfs._fsspec.storage_options import translate
from warmfs._locator import Locator
from warmfs._runtime import Config
from warmfs.registry.options import specs_of
from warmfs.registry.options.core import ClientOptions

_CLIENT_ONLY = specs_of(ClientOptions)
_MOST_VARIANTS = 16
_variants: weakref.WeakKeyDictionary[Client, dict[object, "_Variant"]] = weakref.WeakKeyDictionary()


class _Translated(Mapping[str | None, Mapping[str, Any]]):
    """The options by scheme, worked out for each when it is first used."""

    def __init__(self, options: Mapping[str, Any]) -> None:
        self._options = options
        self._by_scheme: dict[str | None, Mapping[str, Any]] = {None: {}}

    def __getitem__(self, scheme: str | None) -> Mapping[str, Any]:
        if scheme not in self._by_scheme:
            self._by_scheme[scheme] = translate(str(scheme), self._options)
        return self._by_scheme[scheme]

    def __iter__(self) -> Iterator[str | None]:
        return iter(self._by_scheme)

    def __len__(self) -> int:
        return len(self._by_scheme)


class _Variant:
    """A client with its own caches, whose other settings follow those of the one it varies."""

    def __init__(self, options: Mapping[str, Any]) -> None:
        self._options = options
        self._client = Client(**options)
        self._followed: Config | None = None

    def following(self, base: Config) -> Client:
        if base is not self._followed:
            settings = base.settings.updated(base.registry, None, self._options)
            self._client._runtime.change(lambda old: old._replace(registry=base.registry, settings=settings))
            self._followed = base
        return self._client


class View:
    """Any thread may call it. Only client-only options select another client than `base`."""

    def __init__(self, base: Client, storage_options: Mapping[str, Any]) -> None:
        self.base = base
        # To fsspec, block_size tunes a file's buffer. A cache for each value would share nothing.
        names = [name for name in _CLIENT_ONLY if name in storage_options and name != "block_size"]
        own = {name: _CLIENT_ONLY[name].parse(storage_options[name], "in storage_options") for name in names}
        self._variant = None
        if own:
            variants, key = _variants.setdefault(base, {}), tuple(own.items())
            self._variant = variants.get(key) or variants.setdefault(key, _Variant(own))
            if len(variants) > _MOST_VARIANTS:
                variants.pop(next(iter(variants.copy())), None)
        rest = {name: value for name, value in storage_options.items() if name not in own}
        self._overrides = _Translated(rest) if rest else None

    def client(self) -> Client:
        client = self._variant.following(self.base._runtime.config) if self._variant else self.base
        if self._overrides is None:
            return client
        view = Client.__new__(Client)
        vars(view).update(vars(client), _locate=Locator(client._runtime, self._overrides), _viewed=client)
        return view
