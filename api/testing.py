"""The conformance suite that plugin authors run. It needs pytest."""

from collections.abc import Callable

import pytest

pytest.register_assert_rewrite(
    "warmfs._conformance.abilities",
    "warmfs._conformance.folders",
    "warmfs._conformance.reads",
    "warmfs._conformance.writes",
)

from warmfs._client import Client  # noqa: E402
from warmfs._conformance.abilities import AbilityTests  # noqa: E402
from warmfs._conformance.folders import FolderTests, ListingTests  # noqa: E402
from warmfs._conformance.reads import ReadTests, VersionTests  # noqa: E402
from warmfs._conformance.subject import Subject  # noqa: E402
from warmfs._conformance.writes import CopyTests, WriteTests  # noqa: E402

__all__ = ["PluginTests"]


class PluginTests(ReadTests, VersionTests, ListingTests, WriteTests, CopyTests, FolderTests, AbilityTests):
    """Subclass it under a name that starts with `Test`, and supply three fixtures.

    `client` is a `warmfs.Client` that has the plugin. `root` is the URI of a folder that is empty for each test, with
    or without a final slash. `put(name, data)` makes or replaces a file below `root` without going through `client`,
    and makes its folders if the store has any: `name` may hold slashes.

    A test is skipped only if the plugin raises UnsupportedError for an operation that it needs, or does not declare
    the ability that it tests. Releases may add tests.
    """

    @pytest.fixture
    def subject(self, client: Client, root: str, put: Callable[[str, bytes], object]) -> Subject:
        """The three fixtures together, as the tests take them."""
        return Subject(client, root, put)
