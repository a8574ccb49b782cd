import sys

import pytest

from tests.registry.support import Echo
from warmfs.core.errors import InvalidArgumentError
from warmfs.registry.settings import Settings
from warmfs.registry.settings.sources import MAX_FILE_BYTES

CLEAN = 'max_bytes = "64MiB"\n["echo://B/raw/"]\nrepeat = 2\n'


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        'MAX_BYTES = " 64 mib "\n[" ECHO://B/raw "]\nRepeat = "2"',
        'max-bytes = 67_108_864\n["echo://B/raw"]\n" repeat " = 2.0',
    ],
)
def test_a_file_reads_the_same_however_it_was_typed(registry, load, content):
    settings = load(content)
    assert settings.client.max_bytes == 64 * 2**20
    assert [settings.resolve(registry, "echo", path).options.repeat for path in ("B/raw/a", "b/raw/a")] == [2, 3]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("max_byts = 1", r"'max_byts' \(file .*config.toml\); did you mean 'max_bytes'"),
        ("[echo]\nrepaet = 1", r"config.toml, table 'echo'\); did you mean 'repeat'"),
        ("repeat = 1", r"put it in the table \[echo\]"),
        ('max_bytes = "1,5GB"', "'max_bytes'.*comma"),
        ("max_bytes = 64MiB", "not valid TOML .*need quotes.*line 1"),
        ("[timeout]\nseconds = 1", "'timeout'.*expected seconds"),
        ("[echo]\nmax_bytes = 1", "without a scope"),
        ("[s3]\nretries = 1\n[S3A]\nretries = 2", "two values"),
        ('["my bucket"]\nretries = 1', "table .* wrongly named"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        pytest.param("#" * (MAX_FILE_BYTES + 1), "limit of 1 MiB", id="large"),
        pytest.param("a = " + "[" * 5000, "config.toml", id="deep"),
    ],
)
def test_a_wrong_file_is_refused_with_the_cause(load, content, message):
    with pytest.raises(InvalidArgumentError, match=message):
        load(content)


def test_a_parse_error_shows_no_password(load):
    with pytest.raises(InvalidArgumentError, match="twice") as caught:
        load('["https://user:hunter2@host/"]\n' * 2)
    assert "hunter2" not in str(caught.value)


def test_a_named_file_must_exist(load, tmp_path):
    with pytest.raises(InvalidArgumentError, match=r"absent\.toml, named by WARMFS_CONFIG.*No such file"):
        load(WARMFS_CONFIG=str(tmp_path / "absent.toml"))


def test_the_files_name_may_start_at_home(registry, load, tmp_path):
    settings = load("retries = 1", HOME=str(tmp_path), WARMFS_CONFIG=" ~/config.toml\r")
    assert settings.value(registry, "retries", None) == 1


@pytest.mark.skipif(sys.platform != "linux", reason="the folder is Linux's")
def test_the_users_file_is_read_if_there_is_one(registry, load, tmp_path):
    assert load(WARMFS_CONFIG="", XDG_CONFIG_HOME=str(tmp_path)).value(registry, "retries", None) == 8
    (tmp_path / "warmfs").mkdir()
    (tmp_path / "warmfs" / "config.toml").write_text("retries = 1")
    assert Settings.load(registry).value(registry, "retries", None) == 1


@pytest.mark.parametrize(
    ("content", "message"),
    [("[warmfs]\nmax_bytes = 1", "give it no scope"), ("[ecko]\nrepeat = 1", "did you mean 'echo'")],
)
def test_a_table_that_looks_mistaken_warns(load, content, message):
    with pytest.warns(UserWarning, match=message):
        load(content)


@pytest.mark.filterwarnings("error")
def test_variables_read_the_same_however_they_were_typed(registry, load):
    settings = load(
        warmfs_max_bytes=" 2 GiB\r", WARMFS_Echo__Colour="red ", WARMFS_RETRIES="", WARMFS_MY_FS__REPEAT="7"
    )
    registry = registry.with_plugin("my-fs", Echo)
    assert settings.client.max_bytes == 2**31
    assert settings.value(registry, "colour", "echo") == "red"
    assert settings.value(registry, "retries", None) == 8
    assert settings.value(registry, "repeat", "my-fs") == 7


@pytest.mark.parametrize(
    ("variable", "nearest"),
    [
        ("WARMFS_MAX_BYTE", "WARMFS_MAX_BYTES"),
        ("WARMFS_ECHO__REPAET", "WARMFS_ECHO__REPEAT"),
        ("WARMFS_ECHO_REPEAT", "WARMFS_ECHO__REPEAT"),
        ("WARMFS_REPEAT", "WARMFS_ECHO__REPEAT"),
        ("WARMFS_CONFIG_FILE", "WARMFS_CONFIG"),
    ],
)
def test_an_unknown_variable_warns_with_the_nearest_name(registry, load, variable, nearest):
    with pytest.warns(UserWarning, match=rf"{variable} is ignored.*did you mean {nearest}\?"):
        settings = load(**{variable: "1"})
    assert settings.resolve(registry, "echo", "a").options.repeat == 3


def test_a_wrong_variable_is_refused_by_name(load):
    with pytest.raises(InvalidArgumentError, match=r"environment variable WARMFS_RETRIES\) cannot be '1,000'"):
        load(WARMFS_RETRIES="1,000")
