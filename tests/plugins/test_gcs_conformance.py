"""The conformance suite, on the GCS emulator and on the strict fake."""

import pytest

from warmfs.testing import PluginTests


class TestEmulator(PluginTests):
    test_attributes_are_written_read_and_replaced_by_a_copy = None  # the emulator ignores what a copy asks for

    @pytest.fixture
    def bucket(self, gcs_emulator):
        return gcs_emulator.new_bucket()

    @pytest.fixture
    def client(self, make_client, gcs_emulator):
        return make_client({"gs": gcs_emulator.options})

    @pytest.fixture
    def root(self, bucket):
        return f"gs://{bucket}/root"

    @pytest.fixture
    def put(self, gcs_emulator, bucket):
        return lambda name, data: gcs_emulator.put(bucket, f"root/{name}", data)


class TestStrictFake(PluginTests):
    @pytest.fixture
    def client(self, make_client, strict_gcs):
        return make_client({"gs": strict_gcs.options})

    @pytest.fixture
    def root(self):
        return "gs://b/root"

    @pytest.fixture
    def put(self, strict_gcs):
        return lambda name, data: strict_gcs.put(f"root/{name}", data)
