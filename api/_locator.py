"""Resolves URIs for one client, or for one view of it that lays further options on top."""

from collections.abc import Mapping
from typing import Any

from warmfs._runtime import ResolvedUri, Runtime
from warmfs._storage_options import translate
from warmfs.core.uri import UriLike, is_remote_path, text_of

Overrides = Mapping[str | None, Mapping[str, Any]]
"""Options by canonical scheme, or under None for every scheme. Only those given to `open` override them."""


class Locator:
    """Any thread may call it."""

    def __init__(self, runtime: Runtime, overrides: Overrides | None = None) -> None:
        self.runtime = runtime
        self.overrides = overrides or {}

    def __call__(self, uri: UriLike, per_file: Mapping[str, Any] = {}) -> ResolvedUri:
        if type(uri) is not str and is_remote_path(uri):
            return self.including(uri)(text_of(uri), per_file)
        if not self.overrides:
            return self.runtime.locate(uri, per_file)
        return self.runtime.locate(uri, self.options_for(self.runtime.split(uri)[0], per_file), per_file_only=False)

    def including(self, uri: object) -> "Locator":
        """This locator, with the storage options of a UPath on top, for that path and those below it."""
        if type(uri) is str or not is_remote_path(uri) or not uri.storage_options:
            return self
        scheme = self.runtime.config.registry.canonical(self.runtime.split(uri)[0])
        options = self.options_for(scheme, translate(scheme, uri.storage_options))
        return Locator(self.runtime, {**self.overrides, scheme: options})

    def if_ready(self, uri: UriLike, per_file: Mapping[str, Any] = {}) -> ResolvedUri | None:
        """None if resolving it could block: to load or set up its plugin, or for a dropped writer."""
        scheme, path = self.runtime.split(uri)
        if (type(uri) is not str and is_remote_path(uri)) or not self.runtime.config.registry.has_loaded(scheme):
            return None
        options = self.options_for(scheme, per_file) if self.overrides else per_file
        return self.runtime.locate_if_ready(scheme, path, options, per_file_only=not self.overrides)

    def make_ready(self, uri: UriLike, per_file: Mapping[str, Any] = {}) -> ResolvedUri:
        file = self(uri, per_file)
        file.remote.key  # noqa: B018 (a plugin may read files to name its store)
        return file

    def options_for(self, scheme: str, per_file: Mapping[str, Any]) -> Mapping[str, Any]:
        scheme = self.runtime.config.registry.canonical(scheme)
        return {**self.overrides.get(None, {}), **self.overrides.get(scheme, {}), **per_file}


def join(folder: str, name: str) -> str:
    return folder + name if folder.endswith("/") else f"{folder}/{name}"
