"""Conformance tests of what a plugin may declare: conditional writes, old versions, attributes and signed URLs."""

import urllib.request

import pytest

from warmfs._conformance.subject import MIB, Subject, assert_same, if_offered, noise
from warmfs.core.abilities import Ability
from warmfs.core.errors import FileChangedError


class AbilityTests:
    @pytest.mark.parametrize("size", [3, 9 * MIB], ids=["whole", "in parts"])
    def test_a_conditional_write_commits_only_on_its_version(self, subject: Subject, size: int) -> None:
        subject.need(Ability.CONDITIONAL_WRITES)
        client, uri, data = subject.client, subject.put("f", b"first"), noise(size)
        made = client.write(uri, data, if_version=subject.stat("f").version)
        assert (made.size, made.version) == (size, subject.stat("f").version)
        assert_same(subject.stored("f"), data)
        file = client.open(uri, "wb", if_version=made.version)
        file.write(noise(size, 1))
        subject.put("f", b"a rival's")
        with pytest.raises(FileChangedError):
            file.close()
        assert subject.stored("f") == b"a rival's"
        subject.assert_holds_only("f")

    def test_a_conditional_write_does_not_make_a_missing_file(self, subject: Subject) -> None:
        subject.need(Ability.CONDITIONAL_WRITES)
        subject.put("other")
        with pytest.raises(FileChangedError):
            subject.client.write(subject.uri("f"), b"new", if_version=subject.stat("other").version)
        assert subject.stored("f") is None

    def test_a_conditional_append(self, subject: Subject) -> None:
        subject.need(Ability.CONDITIONAL_WRITES)
        uri, version = subject.put("f", b"a"), subject.stat("f").version
        with subject.client.open(uri, "ab", if_version=version) as file:
            file.write(b"b")
        with pytest.raises(FileChangedError), subject.client.open(uri, "ab", if_version=version) as file:
            file.write(b"c")
        assert subject.stored("f") == b"ab"

    def test_old_versions_are_listed_newest_first_and_read(self, subject: Subject) -> None:
        subject.need(Ability.OLD_VERSIONS)
        for name, data in ("f", b"one"), ("f2", b"other"), ("f", b"three"):
            subject.put(name, data)
        with if_offered():
            found = subject.client.versions(uri := subject.uri("f"))
        assert (found[0].size, found[0].version) == (5, subject.stat("f").version)
        with pytest.raises(FileNotFoundError):
            subject.client.versions(subject.uri("absent"))
        if len(found) == 1:
            pytest.skip("this folder keeps no old versions")
        for info, data in zip(found, (b"three", b"one"), strict=True):
            with subject.client.open(uri, version_id=info.version_id) as file:
                assert (file.read(), file.info.version) == (data, info.version)

    def test_attributes_are_written_read_and_replaced_by_a_copy(self, subject: Subject) -> None:
        subject.need(Ability.ATTRIBUTES)
        client, uri, copy = subject.client, subject.uri("f"), subject.uri("copy")

        def described(uri: str) -> object:
            return (found := client.attributes(uri)).content_type, dict(found.metadata)

        client.write(uri, b"data", content_type="text/csv", metadata={"owner": "a b", "run": "7"})
        assert described(uri) == ("text/csv", {"owner": "a b", "run": "7"})
        client.copy(uri, copy, content_type="text/plain")
        assert described(copy) == ("text/plain", {"owner": "a b", "run": "7"})
        client.copy(uri, uri, metadata={"run": "8"})
        assert (described(uri), subject.stored("f")) == (("text/csv", {"run": "8"}), b"data")
        with pytest.raises(FileNotFoundError):
            client.attributes(subject.uri("absent"))

    def test_a_signed_url_reads_without_credentials(self, subject: Subject) -> None:
        subject.need(Ability.SIGNED_URLS)
        with if_offered():
            url = subject.client.sign(subject.put("a b+c%20&d=\u65e5", b"data"))
        with urllib.request.urlopen(url) as reply:
            assert reply.read() == b"data"
