"""Conformance tests of what every plugin offers: reading, and telling versions apart."""

import contextlib
import io

import pytest

from warmfs._conformance.subject import KIB, MIB, Subject, assert_same, at_once, body_of, noise
from warmfs.core.errors import FileChangedError, NotFoundError, OutOfRangeError, UnsupportedError
from warmfs.core.file_info import same_file


class ReadTests:
    @pytest.mark.parametrize("size", [0, 1, 256 * KIB - 1, 256 * KIB, 256 * KIB + 1])
    def test_a_file_reads_as_a_local_one(self, subject: Subject, size: int) -> None:
        data = noise(size)
        uri = subject.put("f", data)
        with subject.client.open(uri) as file:
            assert_same(file.read(), data)
            assert file.read(1) == b""
            assert file.seek(0, io.SEEK_END) == size
            file.seek(size // 2)
            assert file.read(10) == data[size // 2 :][:10]
        assert_same(subject.client.read(uri), data)

    def test_stat_describes_a_file(self, subject: Subject) -> None:
        for name, size in (("empty", 0), ("f", 1000)):
            uri = subject.put(name, noise(size))
            info = subject.stat(name)
            assert info.size in (size, None)
            assert not info.is_dir
            assert info.mtime is None or 0 <= info.mtime < 1e11, "mtime is in seconds"
            assert subject.client.isfile(uri)

    def test_a_read_is_short_only_at_the_end(self, subject: Subject) -> None:
        data = noise(2 * MIB + 7)
        subject.put("f", data)
        end = len(data)
        for offset, size in ((0, 1), (1, 100), (MIB - 3, 70 * KIB), (5, 2 * MIB), (end - 1, 1), (end - 5, 100)):
            assert_same(subject.read("f", offset, size), data[offset : offset + size])

    @pytest.mark.parametrize("size", [0, 10])
    def test_there_is_nothing_past_the_end(self, subject: Subject, size: int) -> None:
        uri = subject.put("f", noise(size))
        for offset in (size, size + 1, size + MIB):
            assert subject.read("f", offset, 5) == b""
            with pytest.raises(OutOfRangeError):
                subject.client.read(uri, offset, 5)

    def test_a_reply_says_where_its_bytes_start(self, subject: Subject) -> None:
        data = noise(5000)
        subject.put("f", data)
        for offset, size in ((0, 10), (1234, 1000), (4999, 10)):
            info, start, body = subject.stream("f", offset, size)
            assert start <= offset < start + len(body)
            assert_same(body, data[start : start + len(body)])
            assert info.size in (len(data), None), "info describes the whole file"

    def test_a_reply_may_be_left_unread(self, subject: Subject) -> None:
        data = noise(MIB)
        subject.put("f", data)

        def leave() -> None:
            with subject.plugin.stream(subject.path("f"), 0, MIB):
                pass

        for offset in (1, 2, 3):
            subject.plugin.retry(leave)
            assert subject.read("f", offset, 10) == data[offset : offset + 10]

    def test_the_end_of_a_file_reads_first(self, subject: Subject) -> None:
        data = noise(5000)
        with subject.client.open(subject.put("f.zip", data)) as file:
            file.seek(-100, io.SEEK_END)
            assert file.read() == data[-100:]

        def check_tail() -> None:
            with subject.plugin.stream_tail(subject.path("f.zip"), 100) as reply:
                body = body_of(reply)
            assert_same(body, data[reply.offset : reply.offset + len(body)])

        with contextlib.suppress(UnsupportedError):
            subject.plugin.retry(check_tail)

    def test_ranges_come_in_the_order_given(self, subject: Subject) -> None:
        data = noise(MIB)
        ranges = [(MIB - 3, 10), (0, 5), (600 * KIB, 100), (2, 5)]
        pieces = subject.client.read_ranges(subject.put("f", data), ranges)
        assert pieces == [data[offset : offset + size] for offset, size in ranges]

    def test_a_missing_file_is_not_found(self, subject: Subject) -> None:
        subject.put("missing-not")
        for name in ("missing", "nowhere/f"):
            for call in (subject.client.stat, subject.client.open, subject.client.read):
                with pytest.raises(NotFoundError):
                    call(subject.uri(name))
            assert not subject.client.exists(subject.uri(name))

    def test_a_file_is_found_as_soon_as_it_is_made(self, subject: Subject) -> None:
        assert not subject.client.exists(subject.uri("f"))
        assert subject.client.read(subject.put("f", b"new")) == b"new"

    def test_concurrent_callers_each_get_their_own_bytes(self, subject: Subject) -> None:
        files = {name: noise(100 * KIB, seed) for seed, name in enumerate("ab")}
        for name, data in files.items():
            subject.put(name, data)

        def read(index: int) -> None:
            for step, name in enumerate("abab"):
                offset = (index * 4 + step) * 2000
                assert_same(subject.read(name, offset, 20 * KIB), files[name][offset : offset + 20 * KIB])

        at_once(8, read)

    def test_threads_share_a_handle(self, subject: Subject) -> None:
        data, step = noise(MIB), MIB // 8
        with subject.client.open(subject.put("f", data), readahead="off") as file:
            assert_same(b"".join(at_once(8, lambda index: file.pread(index * step, step))), data)


class VersionTests:
    def test_stat_and_replies_agree_on_an_unchanged_file(self, subject: Subject) -> None:
        subject.put("f", noise(100))
        info = subject.stat("f")
        assert same_file(info, subject.stat("f"))
        assert same_file(info, subject.stream("f", 0, 10)[0])
        assert same_file(info, subject.stream("f", 50, 10, info.version)[0])

    def test_the_version_changes_with_the_bytes(self, subject: Subject) -> None:
        versions = []
        for data in (b"one", b"two", b"three"):
            subject.put("f", data)
            versions.append(subject.stat("f").version)
            assert subject.stored("f") == data
        given = [version for version in versions if version is not None]
        assert len(set(given)) == len(given)

    def test_new_bytes_never_come_under_the_old_version(self, subject: Subject) -> None:
        subject.put("f", b"old")
        old = subject.stat("f")
        subject.put("f", b"newer")
        with contextlib.suppress(FileChangedError):
            info, _, body = subject.stream("f", 0, 3, old.version)
            assert body == b"old" or old.version is None or info.version != old.version

    def test_a_stale_size_never_cuts_a_file(self, subject: Subject) -> None:
        old, new = noise(10), noise(100, 1)
        uri = subject.put("f", old)
        subject.client.stat(uri)
        subject.put("f", new)
        assert subject.client.read(uri) in (old, new)

    def test_a_handle_never_blends_two_versions(self, subject: Subject) -> None:
        old = noise(2 * MIB)
        uri = subject.put("f", old)
        # Where times are whole seconds, only the size tells two files of one second apart.
        new = noise(len(old) + (subject.stat("f").version is None), 1)
        with subject.client.open(uri, readahead="off") as file:
            assert file.read(10) == old[:10]
            subject.put("f", new)
            with contextlib.suppress(FileChangedError):
                assert file.pread(len(old) - 10, 10) == old[-10:]
        assert_same(subject.stored("f"), new)
