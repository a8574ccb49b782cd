"""Conformance tests of listing, and of making and removing things. They hold with real folders and without."""

import contextlib
import errno
import itertools

import pytest

from warmfs._conformance.subject import ODD_NAMES, Subject, if_offered
from warmfs.core.abilities import Ability
from warmfs.core.errors import AlreadyExistsError, IsDirectoryError, NotDirectoryError, NotFoundError, UnsupportedError

# In key order, "d/e-f" and "d/e0" lie on either side of what is in "d/e", and "d2" shares a prefix with "d".
_TREE = ("d/a", "d/e-f", "d/e/b", "d/e/g/c", "d/e0", "d2/a")


def _plant_tree(subject: Subject) -> None:
    subject.need_listing()
    for name in _TREE:
        subject.put(name, name.encode())


class ListingTests:
    def test_a_listing_has_each_child_once(self, subject: Subject) -> None:
        _plant_tree(subject)
        for folder in ("d", "d/"):
            entries = list(subject.plugin.scandir(subject.path(folder)))
            kinds = sorted((name, info.is_dir) for name, info in entries)
            assert kinds == [("a", False), ("e", True), ("e-f", False), ("e0", False)]
            assert all(info.is_dir or info.size in (len(f"d/{name}"), None) for name, info in entries)
            assert subject.client.isdir(subject.uri(folder))
        assert subject.client.listdir(subject.root) == ["d", "d2"]

    def test_a_prefix_hides_no_name_that_has_it(self, subject: Subject) -> None:
        _plant_tree(subject)
        names = {name for name, _ in subject.plugin.scandir(subject.path("d"), prefix="e")}
        assert names - {"a"} == {"e", "e-f", "e0"}
        unmatched = {name for name, _ in subject.plugin.scandir(subject.path("d"), prefix="z")}  # and no error
        assert unmatched <= {"a", "e", "e-f", "e0"}

    def test_a_flat_listing_keeps_each_folder_together(self, subject: Subject) -> None:
        _plant_tree(subject)
        with if_offered():
            names = [name for name, _ in subject.plugin.scantree(subject.path("d"))]
        assert sorted(name for name in names if name and not name.endswith("/")) == ["a", "e-f", "e/b", "e/g/c", "e0"]
        assert [inside for inside, _ in itertools.groupby(name.startswith("e/") for name in names)].count(True) == 1

    def test_a_listing_that_is_to_answer_stats_agrees_with_them(self, subject: Subject) -> None:
        subject.need(Ability.STAT_BY_LISTING)
        _plant_tree(subject)
        plugin, folder = subject.plugin, subject.path("d")
        listed = list(plugin.scandir(folder))
        with contextlib.suppress(UnsupportedError):
            listed += list(plugin.scantree(folder))
        for name, info in listed:
            if name and not name.endswith("/") and not info.is_dir:
                right = subject.stat(f"d/{name}")
                assert (info.size, int(info.mtime or 0)) == (right.size, int(right.mtime or 0))
                assert info.version in (right.version, None)

    def test_a_flat_listing_in_parts_gives_only_each_part(self, subject: Subject) -> None:
        subject.need(Ability.PREFIX_LISTING)
        _plant_tree(subject)
        parts = {"e": ["e-f", "e/b", "e/g/c", "e0"], "e/": ["e/b", "e/g/c"], "e/g": ["e/g/c"], "z": []}
        for prefix, expected in parts.items():
            with if_offered():
                names = [name for name, _ in subject.plugin.scantree(subject.path("d"), prefix=prefix)]
            assert [name for name in names if name and not name.endswith("/")] == expected

    def test_a_listing_is_never_stale(self, subject: Subject) -> None:
        subject.need_listing()
        for names in (["a"], ["a", "b"]):
            subject.put(names[-1])
            assert subject.client.listdir(subject.root) == names

    def test_odd_names_are_listed_and_read_exactly(self, subject: Subject) -> None:
        subject.need_listing()
        uris = [subject.put(f"a b+%41/{name}", name.encode()) for name in ODD_NAMES]
        assert subject.client.listdir(subject.uri("a b+%41")) == sorted(ODD_NAMES)
        assert [subject.client.read(uri).decode() for uri in uris] == list(ODD_NAMES)

    def test_listing_errors_follow_os(self, subject: Subject) -> None:
        subject.need_listing()
        file = subject.put("folder/f")
        for call in (subject.client.listdir, lambda uri: list(subject.client.walk(uri))):
            with pytest.raises(NotFoundError):
                call(subject.uri("fold"))
            with pytest.raises(NotDirectoryError):
                call(file)
        with pytest.raises(IsDirectoryError):
            subject.client.read(subject.uri("folder"))

    def test_walk_visits_each_folder_once(self, subject: Subject) -> None:
        _plant_tree(subject)
        found = [(sorted(folders), sorted(files)) for _, folders, files in subject.client.walk(subject.uri("d"))]
        assert found == [(["e"], ["a", "e-f", "e0"]), (["g"], ["b"]), ([], ["c"])]

    def test_glob_finds_what_matches(self, subject: Subject) -> None:
        _plant_tree(subject)
        for pattern, names in {"d/e*": ["e", "e-f", "e0"], "*/a": ["a", "a"], "d/**/c": ["c"], "d/z*": []}.items():
            uris = subject.client.glob(subject.uri(pattern))
            assert [uri.rpartition("/")[2] for uri in uris] == names
            assert all(map(subject.client.exists, uris))


class FolderTests:
    def test_remove_takes_exactly_one_file(self, subject: Subject) -> None:
        uri = subject.put("f")
        subject.put("f2", b"kept")
        assert subject.client.exists(uri)
        with if_offered():
            subject.client.remove(uri)
        assert not subject.client.exists(uri)
        assert subject.stored("f2") == b"kept"
        with pytest.raises(NotFoundError):
            subject.client.remove(uri)

    def test_remove_refuses_a_folder(self, subject: Subject) -> None:
        subject.need_listing()
        subject.put("d/f", b"kept")
        with pytest.raises(IsDirectoryError), if_offered():
            subject.client.remove(subject.uri("d"))
        assert subject.stored("d/f") == b"kept"

    def test_bulk_removal_accepts_what_is_already_gone(self, subject: Subject) -> None:
        for name in ("a", "b", "kept"):
            subject.put(name, b"data")
        with if_offered():
            for _, error in subject.plugin.remove_many([subject.path(name) for name in ("a", "gone", "b")]):
                raise error
        assert [subject.stored(name) for name in ("a", "b", "kept")] == [None, None, b"data"]

    def test_new_folders_take_files(self, subject: Subject) -> None:
        subject.need_writing()
        with if_offered():
            subject.client.mkdir(subject.uri("d"))
        subject.client.makedirs(subject.uri("d/e/g"))
        subject.client.write(subject.uri("d/e/g/f"), b"data")
        subject.client.makedirs(subject.uri("d/e"), exist_ok=True)
        assert subject.client.isdir(subject.uri("d/e"))
        assert subject.stored("d/e/g/f") == b"data"

    def test_mkdir_refuses_a_name_that_is_taken(self, subject: Subject) -> None:
        subject.put("d/f", b"kept")
        for name in ("d", "d/f"):
            with pytest.raises(AlreadyExistsError), if_offered():
                subject.client.mkdir(subject.uri(name))
        assert subject.stored("d/f") == b"kept"

    def test_rmdir_takes_only_an_empty_folder(self, subject: Subject) -> None:
        file, folder = subject.put("d/f", b"kept"), subject.uri("d")
        with pytest.raises(NotFoundError), if_offered():
            subject.client.rmdir(subject.uri("missing"))
        with pytest.raises(NotDirectoryError):
            subject.client.rmdir(file)
        with pytest.raises(OSError) as caught:  # noqa: PT011
            subject.client.rmdir(folder)
        assert caught.value.errno == errno.ENOTEMPTY
        assert subject.stored("d/f") == b"kept"
        with if_offered():
            subject.client.remove(file)
        if subject.client.exists(folder):  # on an object store it went with its last file
            subject.client.rmdir(folder)
        assert not subject.client.exists(folder)

    def test_rmtree_takes_a_folder_and_nothing_beside_it(self, subject: Subject) -> None:
        _plant_tree(subject)
        subject.put("d/a&b #%20")
        with if_offered():
            subject.client.rmtree(subject.uri("d"))
        assert not subject.client.exists(subject.uri("d"))
        subject.assert_holds_only("d2")
        with pytest.raises(NotFoundError):
            subject.client.rmtree(subject.uri("d"))
        with pytest.raises(NotDirectoryError):
            subject.client.rmtree(subject.uri("d2/a"))
        assert subject.stored("d2/a") == b"d2/a"
