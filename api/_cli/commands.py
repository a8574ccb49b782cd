"""The subcommands of `warmfs`, and the flags that they share."""

import os
import shutil
import sys
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import click

from warmfs._cli import assignments, copying, files, removing, serving
from warmfs._cli.output import info_row, progress, show_json, show_table, shown_time
from warmfs._client import Client
from warmfs._default import default_client
from warmfs._install import child_environment
from warmfs._internals import ClientInternals, uri_to_serve
from warmfs._locator import join
from warmfs.core.errors import Error, FailedPreconditionError, InvalidArgumentError, printable
from warmfs.core.summary import as_size
from warmfs.core.uri import split_uri, split_warm_path
from warmfs.registry.settings.scopes import parse_scope

F = TypeVar("F", bound=Callable[..., Any])


def _remember_options(context: click.Context, _: click.Parameter, texts: tuple[str, ...]) -> None:
    context.meta.setdefault("options", []).extend(map(assignments.parse_assignment, texts))


def _remember_json(context: click.Context, _: click.Parameter, given: bool) -> None:
    context.meta["json"] = given or context.meta.get("json", False)


def _takes_options(command: F) -> F:
    text = "Set an option. SCHEME.NAME sets it for one scheme."
    return click.option(
        "-o", "options", metavar="NAME=VALUE", multiple=True, expose_value=False, callback=_remember_options, help=text
    )(command)


def _takes_json(command: F) -> F:
    text = "Print JSON (ls, stat, du, options and cache info)."
    flag = click.option("--json", is_flag=True, expose_value=False, callback=_remember_json, help=text)
    return _takes_options(flag(command))


def _wants_json() -> bool:
    return bool(click.get_current_context().meta["json"])


def _configure(schemes: Iterable[str]) -> list[assignments.Assignment]:
    context = click.get_current_context()
    if _wants_json() and not any(parameter.name == "json" for parameter in context.command.params):
        raise InvalidArgumentError("--json serves only ls, stat, du, options and cache info")
    return assignments.configure(ClientInternals(default_client()), context.meta["options"], schemes)


def _configured_for(*uris: str) -> ClientInternals:
    """The default client, with the command's options applied."""
    pairs = map(split_uri, uris)
    _configure(split_warm_path(path)[0] if scheme == "warm" else scheme for scheme, path in pairs)
    return ClientInternals(default_client())


def _require_disk_cache(internals: ClientInternals) -> None:
    if internals.has_disk_cache:
        return
    if internals.client.get_option("cache_dir"):
        raise FailedPreconditionError("the disk cache is off, since disk_max_bytes is 0")
    raise FailedPreconditionError("this needs a disk cache; set cache_dir with -o cache_dir=FOLDER or WARMFS_CACHE_DIR")


@click.group(no_args_is_help=False, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="warmfs", message="warmfs %(version)s")
@_takes_json
def cli() -> None:
    """Read remote files like local ones."""


@cli.command()
@_takes_options
@click.argument("uris", metavar="URI...", nargs=-1, required=True)
def cat(uris: tuple[str, ...]) -> None:
    """Write the bytes of files to standard output."""
    client = _configured_for(*uris).client
    for uri in uris:
        with client.open(uri) as file:
            shutil.copyfileobj(file, sys.stdout.buffer, 2**20)


@cli.command()
@click.option("-l", "long", is_flag=True, help="Show sizes and times too.")
@click.option("-R", "recursive", is_flag=True, help="List the folders inside too.")
@_takes_json
@click.argument("uri")
def ls(uri: str, long: bool, recursive: bool) -> None:
    """List a folder, a file or the matches of a glob."""
    internals, rows = _configured_for(uri), {}
    found, globbed = files.find(internals, uri, or_index=uri.endswith("/"))
    for address, info in found:
        shown = internals.locate(address).shown
        if globbed or not info.is_dir:
            name = join(shown, "") if info.is_dir else shown
            rows[name] = info_row(name, info)
        if info.is_dir and (not globbed or (recursive and not info.is_link)):
            for path, entry_info in files.list_folder(internals, address, None if recursive else 1):
                rows[join(shown, path) if globbed else path] = info_row(join(shown, path), entry_info)
    if _wants_json():
        show_json(list(rows.values()))
    elif long:
        show_table((row["size"], shown_time(row["mtime"]), name) for name, row in rows.items())
    else:
        sys.stdout.writelines(f"{printable(name)}\n" for name in rows)


@cli.command()
@_takes_json
@click.argument("uri")
def stat(uri: str) -> None:
    """Describe a file or folder."""
    internals = _configured_for(uri)
    row = info_row(internals.locate(uri).shown, internals.client.stat(uri))
    if _wants_json():
        show_json(row)
    else:
        show_table((row | {"mtime": shown_time(row["mtime"])}).items())


@cli.command()
@click.option("-r", "recursive", is_flag=True, help="Copy a folder and all in it.")
@_takes_options
@click.argument("src")
@click.argument("dst")
def cp(src: str, dst: str, recursive: bool) -> None:
    """Copy SRC to DST, or into DST if that is a folder. SRC may be a glob, and - is a standard stream."""
    named = [each for each in (src, dst) if each != copying.STANDARD_STREAM]
    if not named:
        raise InvalidArgumentError("only one of SRC and DST may be -")
    internals = _configured_for(*named)
    if src == copying.STANDARD_STREAM:
        copying.from_input(internals.client, dst)
    elif dst == copying.STANDARD_STREAM:
        copying.to_output(internals, src)
    else:
        copying.Transfer(internals, recursive=recursive, moves=False).run(src, dst)


@cli.command()
@_takes_options
@click.argument("src")
@click.argument("dst")
def mv(src: str, dst: str) -> None:
    """Move a file, a folder or the matches of a glob to DST, or into DST if that is a folder."""
    if copying.STANDARD_STREAM in (src, dst):
        raise InvalidArgumentError("mv takes no standard stream; use cp, or write ./- for a file of that name")
    copying.Transfer(_configured_for(src, dst), recursive=True, moves=True).run(src, dst)


@cli.command()
@click.option("-r", "recursive", is_flag=True, help="Remove folders, and all in them.")
@_takes_options
@click.argument("uris", metavar="URI...", nargs=-1, required=True)
def rm(uris: tuple[str, ...], recursive: bool) -> None:
    """Remove files, or the matches of globs."""
    removing.remove(_configured_for(*uris), uris, recursive)


@cli.command()
@click.option("--delete", is_flag=True, help="Also remove from DST what SRC lacks.")
@click.option("--dry-run", is_flag=True, help="Only print what would be done.")
@_takes_options
@click.argument("src")
@click.argument("dst")
def sync(src: str, dst: str, delete: bool, dry_run: bool) -> None:
    """Make the folder DST hold what SRC does, copying only what differs."""
    planned = _configured_for(src, dst).plan_sync(src, dst, delete)
    if dry_run:
        show_table(planned.preview())
        planned.raise_failures()
    else:
        with progress(planned.sizes) as advance:
            planned.run(advance)


@cli.command()
@_takes_json
@click.argument("uris", metavar="URI...", nargs=-1, required=True)
def du(uris: tuple[str, ...]) -> None:
    """Add up the sizes of the files in folders, or of the matches of globs."""
    internals = _configured_for(*uris)
    rows = [(internals.locate(uri).shown, *files.usage(internals, uri)) for uri in uris]
    if _wants_json():
        show_json([{"uri": uri, "files": count, "bytes": size} for uri, count, size in rows])
    else:
        show_table((size, as_size(size), f"{count:,} file{'s' * (count != 1)}", uri) for uri, count, size in rows)


@cli.command()
@click.option("--expires", default="1h", show_default=True, help="How long it works, up to 7d.")
@click.option("--method", default="GET", show_default=True, help="GET or PUT.")
@_takes_options
@click.argument("uri")
def sign(uri: str, expires: str, method: str) -> None:
    """Print a URL with which anyone can read or write one file."""
    print(_configured_for(uri).client.sign(uri, expires=expires, method=method))


@cli.command()
@_takes_options
@click.argument("uris", metavar="URI...", nargs=-1, required=True)
def prefetch(uris: tuple[str, ...]) -> None:
    """Bring files, folders or globs into the disk cache and the shared cache."""
    if not (internals := _configured_for(*uris)).client.get_option("shared_cache"):
        _require_disk_cache(internals)
    files.prefetch(internals, uris)


@cli.command()
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option("--port", default=0, type=click.IntRange(0, 65535), help="By default, any free one.")
@_takes_options
@click.argument("uris", metavar="[NAME=]URI...", nargs=-1, required=True)
def serve(uris: tuple[str, ...], host: str, port: int) -> None:
    """Offer folders as read-only S3 buckets, and print the variables that point a program at them."""
    serving.serve(_configured_for(*map(uri_to_serve, uris)), uris, host, port)


@cli.command()
@_takes_options
@click.argument("uri")
@click.argument("folder")
def mount(uri: str, folder: str) -> None:
    """Show the folder URI, read-only, as the local FOLDER, until interrupted."""
    serving.mount(_configured_for(uri), uri, folder)


@cli.group(no_args_is_help=False)
@_takes_json
def cache() -> None:
    """Look at the disk cache, or empty it."""


@cache.command()
@_takes_json
def info() -> None:
    """Show where the disk cache is and what it holds."""
    _require_disk_cache(internals := _configured_for())
    client, usage = internals.client, internals.disk_usage()
    _raise_disk_errors(client)
    row = {
        "cache_dir": os.path.abspath(os.path.expanduser(client.get_option("cache_dir"))),
        "files": usage.files,
        "bytes": usage.size,
        "disk_max_bytes": client.get_option("disk_max_bytes"),
    }
    if _wants_json():
        show_json(row)
    else:
        show_table(row.items())


@cache.command()
@_takes_options
@click.argument("uri", required=False)
def clear(uri: str | None) -> None:
    """Empty the disk cache, or remove from it a URI and all below."""
    _require_disk_cache(internals := _configured_for() if uri is None else _configured_for(uri))
    internals.client.invalidate(uri)
    _raise_disk_errors(internals.client)


def _raise_disk_errors(client: Client) -> None:
    if client.metrics().value("disk_errors_total"):
        raise Error(f"the disk cache in {client.get_option('cache_dir')} cannot be used in full")


@cli.command()
@_takes_json
@click.argument("scope", required=False)
def options(scope: str | None) -> None:
    """Show the options of the client, a scheme or a URI prefix."""
    _configure([] if scope is None else [parse_scope(scope).scheme])
    rows = {
        name: {"value": each.value, "source": each.source, "description": each.description}
        for name, each in default_client().list_options(scope).items()
    }
    if _wants_json():
        show_json(rows)
    else:
        show_table((name, *row.values()) for name, row in rows.items())


@cli.command(context_settings={"allow_interspersed_args": False})
@click.option("--stats", is_flag=True, help="Afterwards, sum up what went through warmfs.")
@_takes_options
@click.argument("command", nargs=-1, required=True)
def run(command: tuple[str, ...], stats: bool) -> None:
    """Run a command with fsspec's cloud URLs sent through warmfs."""
    from warmfs._cli import running

    applied, registry = _configure([]), ClientInternals(default_client()).registry
    running.run(command, assignments.exported(registry, child_environment(os.environ), applied), stats)
