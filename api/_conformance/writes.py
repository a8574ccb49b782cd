"""Conformance tests of writing, copying and renaming."""

import contextlib

import pytest

from warmfs._conformance.subject import KIB, MIB, ODD_NAMES, Subject, assert_same, at_once, if_offered, noise
from warmfs.core.errors import AlreadyExistsError, FileChangedError, NotFoundError

_copy_and_rename = pytest.mark.parametrize("operation", ["copy", "rename"])


class _Interruption(Exception):
    pass


class WriteTests:
    def test_a_write_shows_at_once(self, subject: Subject) -> None:
        subject.need_writing()
        uri = subject.uri("f")
        for data in (b"one", b"two", b"", noise(300 * KIB), b"short"):
            subject.client.write(uri, data)
            assert subject.client.stat(uri).size in (len(data), None)
            assert_same(subject.client.read(uri), data)
        subject.assert_holds_only("f")

    @pytest.mark.parametrize("old", [None, b"old"], ids=["new", "replaced"])
    def test_nothing_shows_before_the_commit(self, subject: Subject, old: bytes | None) -> None:
        subject.need_writing()
        if old:
            subject.put("f", old)
        writer = subject.plugin.create(subject.path("f"), exclusive=False)
        writer.write(b"new ")
        writer.write(b"bytes")
        early = subject.stored("f")
        writer.commit()
        assert early == old
        assert subject.stored("f") == b"new bytes"

    def test_a_large_file_appears_whole(self, subject: Subject) -> None:
        subject.need_writing()
        data = noise(9 * MIB + 1)  # more than one part, on most stores
        with subject.client.open(subject.put("f", b"old"), "wb") as file:
            for start, stop in ((0, 1), (1, 6 * MIB), (6 * MIB, len(data))):
                file.write(data[start:stop])
            file.flush()
            assert_same(subject.stored("f"), b"old")
        assert_same(subject.stored("f"), data)

    @pytest.mark.parametrize("mode", ["wb", "ab"])
    def test_an_exception_leaves_what_was_there(self, subject: Subject, mode: str) -> None:
        subject.need_writing()
        subject.put("old", b"old")
        for name in ("old", "new"):
            with contextlib.suppress(_Interruption), if_offered(), subject.client.open(subject.uri(name), mode) as file:
                file.write(noise(300 * KIB))
                file.flush()
                raise _Interruption
        assert_same(subject.stored("old"), b"old")
        assert not subject.client.exists(subject.uri("new"))
        subject.assert_holds_only("old")

    def test_mode_x_makes_a_file_only_once(self, subject: Subject) -> None:
        subject.need_writing()
        with if_offered(), subject.client.open(subject.uri("f"), "xb") as file:
            file.write(b"first")
        with pytest.raises(AlreadyExistsError):
            subject.client.open(subject.uri("f"), "xb")
        assert subject.stored("f") == b"first"

    def test_mode_x_is_enforced_at_the_commit(self, subject: Subject) -> None:
        subject.need_writing()
        with if_offered():
            file = subject.client.open(subject.uri("f"), "xb")
        file.write(b"mine")
        subject.put("f", b"theirs")
        with pytest.raises(AlreadyExistsError):
            file.close()
        assert subject.stored("f") == b"theirs"
        subject.assert_holds_only("f")

    def test_an_append_makes_or_extends_a_file(self, subject: Subject) -> None:
        subject.need_writing()
        for data in (b"", b"one", b"", b" two"):
            with if_offered(), subject.client.open(subject.uri("f"), "ab") as file:
                file.write(data)
        assert subject.stored("f") == b"one two"

    def test_an_append_never_undoes_another_write(self, subject: Subject) -> None:
        subject.need_writing()
        with if_offered():
            file = subject.client.open(subject.put("f", b"old"), "ab")
        file.write(b" and mine")
        subject.put("f", b"theirs")
        with pytest.raises(FileChangedError):
            file.close()
        assert subject.stored("f") == b"theirs"
        subject.assert_holds_only("f")

    def test_of_two_open_writers_one_wins_whole(self, subject: Subject) -> None:
        subject.need_writing()
        first, second = (subject.plugin.create(subject.path("f"), exclusive=False) for _ in range(2))
        for _ in range(2):
            first.write(b"aaaa")
            second.write(b"b")
        second.commit()
        assert subject.stored("f") == b"bb"
        first.commit()
        assert subject.stored("f") == b"aaaaaaaa"

    def test_concurrent_writers_each_store_their_own_bytes(self, subject: Subject) -> None:
        subject.need_writing()
        at_once(6, lambda index: subject.client.write(subject.uri(f"f{index}"), noise(20 * KIB, index)))
        for index in range(6):
            assert_same(subject.stored(f"f{index}"), noise(20 * KIB, index))

    def test_odd_names_are_written_exactly(self, subject: Subject) -> None:
        subject.need_writing()
        subject.need_listing()
        for name in ODD_NAMES:
            subject.client.write(subject.uri(name), name.encode())
        assert [subject.stored(name) for name in ODD_NAMES] == [name.encode() for name in ODD_NAMES]
        subject.assert_holds_only(*ODD_NAMES)


class CopyTests:
    @pytest.mark.parametrize("data", [b"", b"data"], ids=["empty", "bytes"])
    @_copy_and_rename
    def test_a_file_goes_to_exactly_its_target(self, subject: Subject, operation: str, data: bytes) -> None:
        subject.need_writing()
        source, target = "a+b%20 #1", "c+d%20 #2"
        with if_offered():
            getattr(subject.client, operation)(subject.put(source, data), subject.uri(target))
        assert subject.stored(target) == data
        assert subject.stored(source) == (data if operation == "copy" else None)

    @_copy_and_rename
    def test_the_target_is_replaced_at_once(self, subject: Subject, operation: str) -> None:
        subject.need_writing()
        source, target = subject.put("source", b"new"), subject.put("d/target", b"old")
        assert [subject.client.read(source), subject.client.read(target)] == [b"new", b"old"]
        with if_offered():
            getattr(subject.client, operation)(source, target)
        assert subject.client.read(target) == b"new"
        assert subject.client.exists(source) == (operation == "copy")

    @_copy_and_rename
    def test_a_file_that_is_its_own_target_stays(self, subject: Subject, operation: str) -> None:
        subject.need_writing()
        uri = subject.put("f", b"data")
        with if_offered():
            getattr(subject.client, operation)(uri, uri)
        assert subject.stored("f") == b"data"

    @_copy_and_rename
    def test_a_missing_source_leaves_the_target(self, subject: Subject, operation: str) -> None:
        subject.need_writing()
        with pytest.raises(NotFoundError), if_offered():
            getattr(subject.client, operation)(subject.uri("missing"), subject.put("f", b"data"))
        assert subject.stored("f") == b"data"
        subject.assert_holds_only("f")
