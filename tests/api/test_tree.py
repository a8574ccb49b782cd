"""Every way of listing a tree follows the same rules, whether the store lists flat or a folder at a time."""

import contextlib
import io
import json
import uuid

import pytest

import warmfs
from warmfs import _default
from warmfs._cli import cli
from warmfs._fsspec import WarmFileSystem
from warmfs._locator import Locator, join
from warmfs._ops.tree import Folder, scan
from warmfs._ops.walking import Walker
from warmfs.fs_plugins import memory
from warmfs.fs_plugins.memory import MemoryFileSystem


class Store:
    """A folder of keys behind the scheme `tree`. `listings` has the kind and the relative path of each one made."""

    def __init__(self, client, flat):
        self.client, self.name, self.flat = client, uuid.uuid4().hex, flat
        self.uri, self.listings, self.keys_listed = f"tree://{self.name}", [], 0
        self.faults = {}  # by a folder's relative path: how many entries its listing gives, and what it then raises
        store, plain = self, MemoryFileSystem("memory", warmfs.Options(), None)

        class Plugin(MemoryFileSystem):
            def scandir(self, path, *, prefix=""):
                return store.listing("level", path, plain.scandir(path, prefix=prefix))

            def scantree(self, path, *, prefix=""):
                if not store.flat:
                    raise warmfs.UnsupportedError("no flat listing")
                return store.listing("flat", path, plain.scantree(path, prefix=prefix))

        client.register("tree", Plugin)

    def put(self, *keys):
        for key in keys:
            memory.put(f"{self.name}/{key}", b"")

    def listing(self, kind, path, entries):
        relative = path.removeprefix(self.name).strip("/")
        self.listings.append((kind, relative))
        count, error = self.faults.get(relative, (None, None))
        for number, entry in enumerate(entries):
            if number == count:
                raise error
            self.keys_listed += 1
            yield entry

    def top(self):
        return Folder(Locator(self.client._runtime), self.uri)


@pytest.fixture
def client(make_client, monkeypatch):
    """The default client, which the adapter and the command line use."""
    monkeypatch.setitem(_default._default, None, client := make_client())
    return client


@pytest.fixture
def flat(client):
    return Store(client, flat=True)


@pytest.fixture
def levels(client):
    return Store(client, flat=False)


@pytest.fixture(params=["flat", "levels"])
def either(request):
    return request.getfixturevalue(request.param)


def adapter():
    return WarmFileSystem(skip_instance_cache=True)


def warm(uri):
    return uri.replace("://", "/").replace("file//", "file/")


def by_command(uri):
    with contextlib.redirect_stdout(io.StringIO()) as output:
        cli.main(["ls", "-R", "--json", uri], standalone_mode=False)
    return [row["uri"] for row in json.loads(output.getvalue()) if not row["is_dir"]]


FILE_LISTERS = {
    "walk": lambda uri: [join(folder, name) for folder, _, names in warmfs.walk(uri) for name in names],
    "glob": lambda uri: warmfs.glob(f"{uri}/**/f*"),
    "fs.find": lambda uri: adapter().find(warm(uri)),
    "fs.find-to-a-depth": lambda uri: adapter().find(warm(uri), maxdepth=9),
    "fs.walk": lambda uri: [f"{folder}/{name}" for folder, _, names in adapter().walk(warm(uri)) for name in names],
    "ls-R": by_command,
}


@pytest.fixture(params=FILE_LISTERS)
def files_below(request, client):
    """The sorted relative paths of the files below a URI. Their names must start with "f"."""
    return lambda uri: sorted(warm(each).removeprefix(f"{warm(uri)}/") for each in FILE_LISTERS[request.param](uri))


def test_odd_keys_are_all_found_and_markers_are_not_files(either, files_below):
    files = ["/f", "d/../f", "d//f", "d/f", "fp", "fp/f"]
    either.put("", "d/", "empty/", *files)
    assert files_below(either.uri) == files


def test_a_folder_that_vanishes_is_empty(levels, files_below):
    levels.put("a/f", "gone/f", "now-a-file/f", "z/f")
    levels.faults = {"gone": (0, FileNotFoundError()), "now-a-file": (0, NotADirectoryError())}
    assert files_below(levels.uri) == ["a/f", "z/f"]


@pytest.mark.parametrize("error", [PermissionError, ConnectionError])
def test_a_subfolder_that_cannot_be_listed_is_raised(levels, files_below, error):
    levels.put("a/f", "b/f", "c/f")
    levels.faults["b"] = 0, error()
    with pytest.raises(PermissionError if error is PermissionError else warmfs.UnavailableError):
        files_below(levels.uri)


@pytest.mark.parametrize("error", [FileNotFoundError, io.UnsupportedOperation])
def test_a_listing_that_breaks_off_never_passes_for_a_whole_one(either, files_below, error):
    either.put("d/f1", "d/f2")
    either.faults = {"": (1, error()), "d": (1, error())}
    for uri in (either.uri, f"{either.uri}/d"):
        with pytest.raises(error):
            files_below(uri)


def test_no_link_to_a_folder_is_entered_except_by_fsspecs_walk(tmp_path, files_below, request):
    (tmp_path / "d").mkdir()
    (tmp_path / "d/f").touch()
    follows = request.node.callspec.id == "fs.walk"
    (tmp_path / "link").symlink_to(tmp_path / "d" if follows else tmp_path)
    assert files_below(f"file://{tmp_path}") == (["d/f", "link/f"] if follows else ["d/f"])


def test_a_scan_gives_each_folder_once_and_before_its_contents(either):
    either.put("a/", "a/b/c/f", "a/b/g", "a-b/", "a//f")
    paths = [entry.path for entry in scan(either.top())]
    assert sorted(paths) == ["a-b/", "a/", "a//", "a//f", "a/b/", "a/b/c/", "a/b/c/f", "a/b/g"]
    assert not [path for at, path in enumerate(paths) if any(path.startswith(later) for later in paths[at + 1 :])]
    assert len(either.listings) == (1 if either.flat else 6)


def test_a_scan_lists_little_more_than_is_taken_from_it(either):
    either.put(*(f"{number}/f" for number in range(100)))
    next(scan(either.top()))
    assert (either.keys_listed, len(either.listings)) == (1, 1)


def test_a_scan_reaches_every_folder_of_a_wide_tree(levels):
    levels.put(*(files := [f"{number:03}/d/f" for number in range(300)]))
    assert sorted(entry.path for entry in scan(levels.top()) if not entry.info.is_dir) == files


@pytest.mark.parametrize("lookahead", [0, 1, 2, 3, 5, 1000])
@pytest.mark.parametrize("reverse", [False, True])
def test_a_walk_is_the_same_however_little_it_may_hold(flat, lookahead, reverse):
    flat.put("a-b/x", "a/b/c/deep", "a/b/y", "a/e/", "a/x", "ab", "b/k")
    found = {}
    for step in Walker(lookahead=lookahead).walk(flat.top()):
        found[step.path] = step.to_enter.copy(), sorted(step.files)
        step.to_enter.sort(reverse=reverse)
    assert found == {
        "": (["a", "a-b", "b"], ["ab"]),
        "a/": (["b", "e"], ["x"]),
        "a/b/": (["c"], ["y"]),
        "a/b/c/": ([], ["deep"]),
        "a/e/": ([], []),
        "a-b/": ([], ["x"]),
        "b/": ([], ["k"]),
    }


def test_a_walk_takes_one_flat_listing_and_stops_it_at_the_limit(flat):
    flat.put(*(f"a/{number}" for number in range(50)), "b/f")
    list(flat.client.walk(flat.uri))
    assert flat.listings == [("level", ""), ("flat", "")]
    flat.keys_listed = 0
    list(Walker(lookahead=10).walk(flat.top()))
    assert flat.keys_listed <= 2 + 10 + 51


def test_a_walk_goes_on_when_the_tree_is_removed_under_it(flat):
    flat.put("a/f", "b/f")
    steps = flat.client.walk(flat.uri)
    next(steps)
    flat.client.rmtree(flat.uri)
    assert list(steps) == [(f"{flat.uri}/a", [], []), (f"{flat.uri}/b", [], [])]


@pytest.mark.parametrize("detail", [False, True])
def test_the_adapters_walk_does_not_list_what_is_pruned(flat, detail):
    flat.put("a/keep/f", "a/skip/f", "b/f")
    for _, folders, _ in adapter().walk(warm(flat.uri), detail=detail):
        if "skip" in folders:
            folders.pop("skip") if detail else folders.remove("skip")
    assert flat.listings == [("level", path) for path in ("", "a", "a/keep", "b")]


def test_the_adapters_walk_goes_bottom_up_to_a_depth(flat):
    flat.put("a/b/f", "a/f")
    top = warm(flat.uri)
    assert list(adapter().walk(top, maxdepth=2, topdown=False)) == [(f"{top}/a", ["b"], ["f"]), (top, ["a"], [])]
    assert list(adapter().walk(f"{top}/a/f")) == [(f"{top}/a/f", [], [""])]


def test_the_adapters_walk_hands_every_error_to_on_error(flat):
    flat.put("a/f", "b/f")
    flat.faults["a"], errors, top = (0, PermissionError()), [], warm(flat.uri)
    assert [folder for folder, _, _ in adapter().walk(top, on_error=errors.append)] == [top, f"{top}/b"]
    assert list(adapter().walk(f"{top}/absent", on_error=errors.append)) == []
    assert [type(error) for error in errors] == [warmfs.PermissionDeniedError, warmfs.NotFoundError]
    with pytest.raises(FileNotFoundError):
        list(adapter().walk(f"{top}/absent", on_error="raise"))


def test_find_with_a_prefix_keeps_the_folders_above_its_matches(either):
    either.put("a/b1/f", "a/c", "ab")
    top = warm(either.uri)
    assert adapter().find(top, withdirs=True, prefix="a/b") == [top, f"{top}/a", f"{top}/a/b1", f"{top}/a/b1/f"]
    assert adapter().find(top, withdirs=True, prefix="a/z") == [top]


def test_a_glob_lists_no_folder_whose_one_wanted_name_it_knows(flat):
    flat.put("a/data/f", "b/data/g")
    assert flat.client.glob(f"{flat.uri}/*/data/f") == [f"{flat.uri}/a/data/f"]
    assert flat.listings == [("level", "")]


def test_rmtree_goes_on_past_a_refused_folder_and_stops_at_an_outage(levels):
    levels.put("a/f", "b/f", "c/f", "d/f")
    levels.faults = {"a": (0, PermissionError()), "c": (0, ConnectionError())}
    with pytest.raises(warmfs.UnavailableError):
        levels.client.rmtree(levels.uri)
    assert warmfs.listdir(f"memory://{levels.name}") == ["a", "c", "d"]
    del levels.faults["c"]
    with pytest.raises(PermissionError):
        levels.client.rmtree(levels.uri)
    assert warmfs.listdir(f"memory://{levels.name}") == ["a"]
