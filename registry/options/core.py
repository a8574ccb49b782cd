"""The options that warmfs itself has, whatever the plugin."""

import contextlib
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Literal

from warmfs.registry.options import Options, option
from warmfs.registry.options.values import Duration, Size

_DEFAULT_MAX_BYTES = 512 * 2**20


def memory_limit(root: Path = Path("/")) -> int | None:
    """The least of the machine's memory and the limits of this process's cgroups, if any is known."""
    limits = []
    with contextlib.suppress(AttributeError, ValueError, OSError):
        limits.append(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))
    groups = [Path()]
    with contextlib.suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            if controllers in ("", "memory"):
                groups += [Path(group.lstrip("/")), *Path(group.lstrip("/")).parents]
    mount = root / "sys/fs/cgroup"
    for group_path in set(groups):
        for file in (mount / group_path / "memory.max", mount / "memory" / group_path / "memory.limit_in_bytes"):
            with contextlib.suppress(OSError, ValueError):  # "max" means no limit
                limits.append(int(file.read_text()))
    return min((limit for limit in limits if limit > 0), default=None)


class ClientOptions(Options):
    """Options of the client as a whole, which take no scope."""

    max_bytes: Size = option(
        min(_DEFAULT_MAX_BYTES, (memory_limit() or 8 * _DEFAULT_MAX_BYTES) // 8),
        description="Memory for cached and arriving bytes, all handles together. "
        "The default is at most an eighth of the machine's or cgroup's memory.",
    )
    block_size: Size = option(
        "256KiB", description="The unit of caching, not of requests. 0 turns the block cache off.", maximum="1GiB"
    )
    cache_dir: str | None = option(
        None, description="A folder for the disk cache, which processes share. Without one, nothing is kept on disk."
    )
    disk_max_bytes: Size = option("10GiB", description="The most that the disk cache may hold.")
    shared_cache: str | None = option(
        None,
        description="The URL of a Valkey or Redis server or cluster, as a cache that many machines share.",
        secret=True,
    )
    shared_max_age: Duration = option(
        "24h", description="How long the shared cache keeps a block.", minimum=1, maximum="365d"
    )
    max_connections: int = option(
        64,
        description="Requests under way at once, shared fairly among hosts. "
        "Past the limit, up to four hosts with no request under way may each start one.",
        minimum=1,
        maximum=4096,
    )
    stat_max_entries: int = option(
        100_000,
        description="How many stat results are kept. Those past 16 MiB take up to a quarter of max_bytes.",
        minimum=1,
    )


class ScopedOptions(Options):
    """Options that may differ by scheme or URI prefix."""

    stat_max_age: Duration = option(
        "5s", description="How long a file's size and version are trusted. 0 checks the store at every open."
    )
    permission_max_age: Duration = option(
        "1h",
        description="For this long after a file was read, a listing can show that it is unchanged, "
        "so that opening it needs no request. 0 turns that off.",
    )
    readahead: Literal["auto", "sequential", "off"] = option(
        "auto",
        description='What is fetched before it is read. "sequential" makes no other guess, for paid egress.',
        per_file=True,
    )
    immutable: bool = option(
        False,
        description="Promises that files never change, which skips freshness and revocation checks.",
        per_file=True,
    )
    timeout: Duration = option(
        "30s",
        description="How long a store may stay silent, fail or throttle. Not a limit on a whole transfer.",
        minimum=0.001,
        maximum="7d",
    )
    retries: int = option(
        8, description="How many times in a row a failed request is sent again. Throttling uses none up.", minimum=0
    )
    if_version: str | None = option(
        None,
        description="Commits only if the file's version is still this one, and else raises FileChangedError. "
        "No scope may set it.",
        per_file=True,
    )
    version_id: str | None = option(None, description="The old version to read. No scope may set it.", per_file=True)
    metadata: Mapping[str, str] | None = option(
        None,
        description="The user's metadata of a written file. A store that keeps none refuses it, in a scope too.",
        per_file=True,
    )


# A scope may still set a plugin's option of the same name, which takes this one's place.
FOR_ONE_FILE = ("if_version", "version_id", "metadata")
