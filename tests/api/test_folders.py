import glob
import os
import uuid

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import warmfs
from warmfs._locator import join
from warmfs.fs_plugins import memory
from warmfs.fs_plugins.local import LocalFileSystem
from warmfs.fs_plugins.memory import MemoryFileSystem

TREE = [".dot", "a-b/x", "a/b/c/deep.txt", "a/b/y.txt", "a/x.txt", "ab", "b/k[1]", "b/k1", "top.txt"]


@pytest.fixture
def client(make_client):
    return make_client()


def plant(client, root):
    for name in TREE:
        client.makedirs(f"{root}/{name}".rpartition("/")[0], exist_ok=True)
        client.write(f"{root}/{name}", name.encode())
    return root


@pytest.fixture(params=["file", "memory"])
def root(request, client, tmp_path):
    return plant(client, f"file://{tmp_path}/root" if request.param == "file" else f"memory://{uuid.uuid4().hex}")


@pytest.fixture(scope="module")
def twins(tmp_path_factory):
    with warmfs.Client() as client:
        yield client, plant(client, str(tmp_path_factory.mktemp("tree"))), plant(client, "memory://twin")


def test_walk_is_os_walk(twins):
    client, local, remote = twins
    expected = []
    for folder, names, files in os.walk(local):
        names.sort()
        expected.append((folder, names, sorted(files)))
    assert list(client.walk(local)) == expected
    assert [(folder.replace(remote, local), *rest) for folder, *rest in client.walk(remote)] == expected


def test_walk_can_be_pruned_at_any_depth(client, root):
    seen = []
    for folder, names, _ in client.walk(root):
        seen.append(folder.removeprefix(root))
        names[:] = [name for name in reversed(names) if name != "c"]
    assert seen == ["", "/b", "/a-b", "/a", "/a/b"]


SEGMENTS = st.sampled_from(["*", "**", "a", "b", "a*", "?", "*.txt", "k[1]", "k[[]1]", "[!a]*", "x", "nope"])


@settings(max_examples=300)
@given(st.lists(SEGMENTS, min_size=1, max_size=4).filter(lambda parts: parts[-1] != "**").map("/".join), st.booleans())
def test_glob_is_the_standard_librarys(twins, pattern, only_folders):
    client, local, remote = twins
    pattern += "/" * only_folders
    expected = sorted(set(glob.glob(pattern, root_dir=local, recursive=True, include_hidden=True)))
    assert client.glob(f"{local}/{pattern}") == [f"file://{local}/{each}" for each in expected]
    assert client.glob(f"{remote}/{pattern}") == [f"{remote}/{each}" for each in expected]


def test_a_final_double_star_matches_everything_below(client, root):
    assert client.glob(f"{root}/a/b/**") == [f"{root}/a/b/{name}" for name in ("c", "c/deep.txt", "y.txt")]


def test_a_relative_pattern_takes_the_working_folder_literally(client, tmp_path, monkeypatch):
    (folder := tmp_path / "[x]").mkdir()
    (folder / "f").touch()
    monkeypatch.chdir(folder)
    assert client.glob("*") == [f"file://{folder}/f"]


def test_hostile_patterns_end_or_are_refused(client):
    client.write(f"memory://hostile/{'a/' * 60}{'a' * 200}", b"")
    assert client.glob(f"memory://hostile/{'**/a/' * 30}{'*a' * 60}b") == []
    with pytest.raises(warmfs.InvalidArgumentError, match="limit of 4096"):
        client.glob("memory://" + "*" * 5000)


@pytest.mark.parametrize(
    "call",
    [
        lambda c, root: list(c.walk(root)),
        lambda c, root: c.glob(f"{root}/**/*.txt"),
        lambda c, root: c.glob(f"{root}/*/*"),
    ],
)
def test_a_listing_that_fails_half_way_is_raised(twins, client, call):
    class Failing(MemoryFileSystem):
        def scandir(self, path, **hint):
            if path.endswith("/b"):
                raise PermissionError("no")
            return super().scandir(path, **hint)

        def scantree(self, path, **hint):
            yield next(iter(super().scantree(path, **hint)))
            raise PermissionError("no")

    client.register("failing", Failing)
    with pytest.raises(warmfs.PermissionDeniedError):
        call(client, "failing://twin")


def test_folder_errors_follow_os(client, root):
    for call, path, error in [
        (client.mkdir, "a", FileExistsError),
        (client.makedirs, "a", FileExistsError),
        (lambda uri: client.makedirs(uri, exist_ok=True), "ab", FileExistsError),
        (client.remove, "a", IsADirectoryError),
        (client.remove, "nope", FileNotFoundError),
        (client.rmdir, "a", warmfs.FailedPreconditionError),
        (client.rmdir, "ab", NotADirectoryError),
        (client.rmtree, "ab", NotADirectoryError),
        (client.rmtree, "nope", FileNotFoundError),
        (lambda uri: list(client.walk(uri)), "nope", FileNotFoundError),
        (lambda uri: client.copy(uri, f"{root}/new"), "a", IsADirectoryError),
        (lambda uri: client.rename(uri, f"{root}/ab"), "nope", FileNotFoundError),
        (lambda uri: client.rename(uri, uri), "nope", FileNotFoundError),
    ]:
        with pytest.raises(error):
            call(f"{root}/{path}")
    assert len(client.glob(f"{root}/**/*")) == len(TREE) + 5


def test_rmtree_removes_one_folder_and_not_its_namesakes(client, root):
    client.rmtree(f"{root}/a")
    assert client.listdir(root) == [".dot", "a-b", "ab", "b", "top.txt"]


def test_rmtree_refuses_the_root_of_a_store(client):
    with pytest.raises(warmfs.InvalidArgumentError, match="name a folder"):
        client.rmtree("memory://")


def test_odd_keys_are_walked_and_removed_literally(client):
    for key in ("odd/d//f", "odd/d/../x", "odd/m/", "odd/p", "odd/p/q"):
        memory.put(key, b"")
    files = [join(folder, name) for folder, _, names in client.walk("memory://odd") for name in names]
    assert sorted(files) == [f"memory://odd/{key}" for key in ("d/../x", "d//f", "p", "p/q")]
    client.rmtree("memory://odd")
    assert not client.exists("memory://odd")


def test_links_are_never_followed(client, tmp_path):
    plant(client, keep := str(tmp_path / "keep"))
    (tmp_path / "tree").mkdir()
    (tmp_path / "tree/link").symlink_to(keep)
    (tmp_path / "tree/loop").symlink_to(tmp_path / "tree")
    assert list(client.walk(tmp_path / "tree")) == [(str(tmp_path / "tree"), ["link", "loop"], [])]
    assert client.glob(f"{tmp_path}/tree/**/deep.txt") == []
    with pytest.raises(NotADirectoryError):
        client.rmtree(f"{tmp_path}/tree/link/")
    client.rmtree(tmp_path / "tree")
    assert (os.listdir(tmp_path), client.read(f"{keep}/ab")) == (["keep"], b"ab")


def test_rmtree_tries_every_entry_and_raises_the_first_error(client, tmp_path):
    class Stubborn(LocalFileSystem):
        def remove(self, path):
            if path.endswith("y.txt"):
                raise PermissionError("no")
            super().remove(path)

    client.register("stubborn", Stubborn)
    plant(client, str(tmp_path))
    with pytest.raises(warmfs.PermissionDeniedError, match=r"a/b/y\.txt"):
        client.rmtree(f"stubborn://{tmp_path}")
    assert [path.name for path in tmp_path.rglob("*")] == ["a", "b", "y.txt"]


def test_copy_and_rename_work_within_and_between_stores(client, root, tmp_path):
    client.copy(f"{root}/ab", f"{root}/top.txt")
    client.rename(f"{root}/top.txt", "memory://elsewhere/f")
    client.rename("memory://elsewhere/f", tmp_path / "f")
    assert (tmp_path / "f").read_bytes() == client.read(f"{root}/ab") == b"ab"
    assert not client.exists(f"{root}/top.txt")
    assert not client.exists("memory://elsewhere/f")


def test_a_file_renamed_onto_itself_by_another_name_stays(client, tmp_path):
    client.register("alias", type("Alias", (LocalFileSystem,), {}))
    (path := tmp_path / "f").write_bytes(b"only copy")
    for source in (path, f"alias://{path}"):
        client.copy(source, path)
        client.rename(source, path)
        assert path.read_bytes() == b"only copy"


def test_makedirs_goes_on_when_someone_else_makes_the_parent(client, tmp_path):
    class Raced(LocalFileSystem):
        def mkdir(self, path):
            try:
                super().mkdir(path)
            finally:
                (tmp_path / "parent").mkdir(exist_ok=True)

    client.register("raced", Raced)
    client.makedirs(f"raced://{tmp_path}/parent/child")
    assert (tmp_path / "parent/child").is_dir()
