"""Which account and credentials the Azure plugin chooses. Nothing here sends a request."""

import time
from types import SimpleNamespace

import pytest
from azure.core.credentials import AccessToken
from azure.core.exceptions import ClientAuthenticationError

import warmfs
from tests.servers.azure import KEY
from warmfs.core.sync.slots import Slots
from warmfs.fs_plugins.azure import AzureFileSystem
from warmfs.fs_plugins.azure.account import Accounts, AzureOptions
from warmfs.registry.retry import Context


@pytest.fixture(autouse=True)
def tokens(monkeypatch):
    """What a stand-in for DefaultAzureCredential hands out, in order."""
    queue = []

    def get_token(scope):
        if not queue:
            raise ClientAuthenticationError("nothing in the chain")
        return queue.pop(0)

    monkeypatch.setattr("azure.identity.DefaultAzureCredential", lambda **_: SimpleNamespace(get_token=get_token))
    return queue


def context():
    return Context("az", 5, 0, Slots(1), Slots(1), None)


def account(host="", **options):
    return Accounts(AzureOptions(**options)).find(host)


def authorization(found):
    return found.authorise("GET", found.url("box/f"), {}, 5).get("Authorization", "")


@pytest.mark.parametrize("names", [("ACCOUNT_NAME", "ACCOUNT_KEY"), ("ACCOUNT", "KEY")])
def test_variables_serve_their_own_account_only(monkeypatch, tokens, names):
    for name, value in zip(names, (" One ", KEY + "\n"), strict=True):
        monkeypatch.setenv(f"AZURE_STORAGE_{name}", value)
    assert account().endpoint == "https://one.blob.core.windows.net"
    assert authorization(account("ONE.dfs.core.windows.net")).startswith("SharedKey one:")
    tokens += [AccessToken("t", int(time.time()) + 3600)] * 2
    other = account("two.dfs.core.chinacloudapi.cn")
    assert (other.endpoint, authorization(other)) == ("https://two.blob.core.chinacloudapi.cn", "Bearer t")
    assert authorization(account(account_name="two")) == "Bearer t"
    assert authorization(account(sas_token="sig=x")) == authorization(account(anonymous=True)) == ""


def test_a_connection_string_may_hold_a_sas():
    found = account(connection_string="BlobEndpoint=https://one.blob.core.windows.net/;SharedAccessSignature=sig=a%2B")
    assert found.url("box/f") == "https://one.blob.core.windows.net/box/f?sig=a%2B"


def test_a_token_is_kept_until_it_nears_its_end(tokens):
    now = int(time.time())
    tokens += [AccessToken("old", now + 60), AccessToken("new", now + 3600), AccessToken("unused", now + 3600)]
    found = account(account_name="one")
    assert [authorization(found) for _ in range(3)] == ["Bearer old", "Bearer new", "Bearer new"]


def test_missing_credentials_name_the_options():
    with pytest.raises(PermissionError, match="account_key"):
        authorization(account(account_name="one"))


@pytest.mark.parametrize(
    ("host", "options", "cause"),
    [
        ("", {}, "account_name"),
        ("", {"account_name": "a/b"}, "letters and digits"),
        ("", {"account_name": "one", "account_key": "hidden!"}, "Base64"),
        ("", {"connection_string": "hidden"}, "malformed"),
        ("", {"account_key": KEY, "sas_token": "hidden"}, "only one"),
        ("", {"endpoint_url": "https://127.0.0.1:1/one?sig=hidden"}, "sas_token"),
        ("", {"endpoint_url": "http://127.0.0.1:1/one"}, "only over https"),
        ("one.dfs.example.invalid", {}, "endpoint_url"),
        ("two", {"account_name": "one", "account_key": KEY}, "options are for 'one'"),
    ],
)
def test_bad_settings_name_the_cause_and_no_secret(host, options, cause):
    with pytest.raises(warmfs.InvalidArgumentError, match=cause) as caught:
        account(host, **options)
    assert "hidden" not in str(caught.value)


def plugin(**options):
    return AzureFileSystem("az", AzureOptions(**options), context())


@pytest.mark.parametrize("headers", [{"x-ms-tags": "a\r\nb: c"}, {"Authorization": "x"}, {"x-ms-meta-a": "\xe9"}])
def test_headers_that_cannot_be_sent_are_refused(headers):
    with pytest.raises(warmfs.InvalidArgumentError, match="header"):
        plugin(upload_headers=headers)


def test_the_store_is_the_account_whatever_the_credentials():
    one = plugin(account_name="one").store_id
    assert one == plugin(account_name="one", account_key=KEY).store_id
    assert one != plugin(account_name="two").store_id
    assert one != plugin(account_name="one", endpoint_url="http://127.0.0.1:1/one").store_id


def test_a_container_is_shown_and_a_secret_is_not():
    redact = plugin().redact
    assert redact("box@one.dfs.core.windows.net/a:b@c") == "box@one.dfs.core.windows.net/a:b@c"
    assert redact("one:se/cret@box/f?sv=1&sig=secret") == "***@box/f?sv=1&sig=***"


@pytest.mark.parametrize(
    ("host", "endpoint"),
    [
        ("onelake.dfs.fabric.microsoft.com", "onelake.blob.fabric.microsoft.com"),
        ("westus-onelake.dfs.fabric.microsoft.com", "westus-onelake.blob.fabric.microsoft.com"),
        ("0a1b.z0a.dfs.fabric.microsoft.com", "0a1b.z0a.blob.fabric.microsoft.com"),
        ("one.privatelink.dfs.core.windows.net", "one.blob.core.windows.net"),
        ("one.z12.dfs.storage.azure.net", "one.z12.blob.storage.azure.net"),
    ],
)
def test_azures_other_hosts(host, endpoint):
    assert account(host).endpoint == f"https://{endpoint}"


def test_a_onelake_workspace_is_not_named_as_a_container_is():
    assert plugin().locate("My_Space@onelake.dfs.fabric.microsoft.com/l.Lakehouse/Files/f").bucket == "My_Space"


@pytest.fixture
def principals(monkeypatch):
    def make(*who, **_):
        return SimpleNamespace(get_token=lambda scope: AccessToken("/".join(who), int(time.time()) + 3600))

    monkeypatch.setattr("azure.identity.ClientSecretCredential", make)
    return make


def test_a_service_principal_comes_from_the_options_or_the_variables(monkeypatch, principals):
    for name in ("TENANT_ID", "CLIENT_ID", "CLIENT_SECRET"):
        monkeypatch.setenv(f"AZURE_STORAGE_{name}", name[:8].lower())
    assert authorization(account(account_name="one")) == "Bearer tenant_i/client_i/client_s"
    monkeypatch.setenv("AZURE_STORAGE_ACCOUNT_KEY", KEY)
    assert authorization(account(account_name="one")).startswith("SharedKey")
    assert authorization(account(account_name="one", client_id="c", client_secret="s")) == "Bearer tenant_i/c/s"
    assert authorization(account(account_name="one", credential=principals("mine"))) == "Bearer mine"


def test_half_a_service_principal_is_refused():
    with pytest.raises(warmfs.InvalidArgumentError, match="'tenant_id' is not set"):
        account(account_name="one", client_id="c", client_secret="s")
