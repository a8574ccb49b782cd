"""Resolves URIs for one client, or for one view of it that lays further options on top."""

from collections.abc import Mapping
from typing import Any

from warmfs._runtime import ResolvedUri, Runtime
from warmfs.core.uri import UriLike, split_uri

Overrides = Mapping[str | None, Mapping[str, Any]]
"""Options by canonical scheme, or under None for every scheme. Only those given to `open` override them."""


class Locator:
    """Any thread may call it."""

    def __init__(self, runtime: Runtime, overrides: Overrides | None = None) -> None:
        self.runtime = runtime
        self.overrides = overrides or {}

    def __call__(self, uri: UriLike, per_file: Mapping[str, Any] = {}) -> ResolvedUri:
        if not self.overrides:
            return self.runtime.locate(uri, per_file)
        return self.runtime.locate(uri, self.options_for(split_uri(uri)[0], per_file), per_file_only=False)

    def if_ready(self, uri: UriLike, per_file: Mapping[str, Any] = {}) -> ResolvedUri | None:
        """None if resolving it could block: to load or set up its plugin, or for a dropped writer."""
        scheme, path = split_uri(uri)
        if not self.runtime.config.registry.has_loaded(scheme):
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
