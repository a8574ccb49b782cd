"""Views of a client: its caches and threads, under an fsspec filesystem's `storage_options`."""

import weakref
from collections.abc import Iterator, Mapping
from typing import Any

from warmfs._client import Client
from warmfs._internals import ClientInternals
from warmfs._storage_options import translate
from warmfs.core.errors import InvalidArgumentError
from warmfs.registry.options import specs_of
from warmfs.registry.options.core import ClientOptions

_CLIENT_ONLY = specs_of(ClientOptions)
_MAX_VARIANTS = 16

# A variant is a client with caches of its own, whose other settings follow those of a base client.
# They are kept by base client and by client-only options, so that filesystems with equal options share one.
_variants: weakref.WeakKeyDictionary[Client, dict[object, ClientInternals]] = weakref.WeakKeyDictionary()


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


class View:
    """Any thread may call it. Only client-only options select another client than `base`."""

    def __init__(self, base: Client, storage_options: Mapping[str, Any]) -> None:
        self.base = base
        for name in ("if_version", "version_id"):
            if storage_options.get(name) is not None:
                raise InvalidArgumentError(f"option {name!r} (in storage_options) is for one file; give it to open")
        # To fsspec, block_size tunes a file's buffer. A cache for each value would share nothing.
        names = [name for name in _CLIENT_ONLY if name in storage_options and name != "block_size"]
        self._client_options = {
            name: _CLIENT_ONLY[name].parse(storage_options[name], "in storage_options") for name in names
        }
        self._variant = _variant_of(base, self._client_options) if names else None
        rest = {name: value for name, value in storage_options.items() if name not in names}
        client = self._variant.client if self._variant else base
        self._internals = ClientInternals(client, _Translated(rest) if rest else None)

    def internals(self) -> ClientInternals:
        """Ask for each call, since `base` may have been configured meanwhile."""
        if self._variant:
            self._variant.follow(self.base, self._client_options)
        return self._internals


def _variant_of(base: Client, options: Mapping[str, Any]) -> ClientInternals:
    variants, key = _variants.setdefault(base, {}), tuple(options.items())
    variant = variants.get(key) or variants.setdefault(key, ClientInternals(Client(**options)))
    if len(variants) > _MAX_VARIANTS:
        variants.pop(next(iter(variants.copy())), None)
    return variant
