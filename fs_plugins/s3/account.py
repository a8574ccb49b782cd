"""The S3 options, joined with botocore's variables and profiles: who is asking, and where each bucket is."""

import contextlib
import os
import re
from collections.abc import Iterator, Mapping
from typing import Any, Literal, NamedTuple
from urllib.parse import urlsplit

import botocore.exceptions
import botocore.session
from botocore.configprovider import ConfiguredEndpointProvider
from botocore.credentials import Credentials, ReadOnlyCredentials, RefreshableCredentials
from botocore.endpoint_provider import EndpointProvider
from botocore.utils import ensure_boolean

from warmfs.core.errors import InvalidArgumentError, PermissionDeniedError, UnavailableError, UnsupportedError
from warmfs.core.process import forking
from warmfs.core.sync.once import Once
from warmfs.fs_plugins._transport.cleaning import VISIBLE, clean_endpoint, trimmed
from warmfs.fs_plugins._transport.memo import Memo
from warmfs.registry.options import Options, option
from warmfs.registry.options.values import Size

REGION = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,62}")
_ENDPOINT = "the S3 endpoint (the option 'endpoint_url', or AWS_ENDPOINT_URL)"
_PASSING_FAULTS = ("Throttling", "ThrottlingException", "TooManyRequestsException", "IDPCommunicationError")


class S3Options(Options):
    endpoint_url: str | None = option(
        None, description="The URL of an S3-compatible store. The default is AWS_ENDPOINT_URL, the profile's, or AWS."
    )
    region: str | None = option(
        None, description="The region to try first. A bucket in another one is found, at the cost of one request."
    )
    profile: str | None = option(None, description="The profile in the AWS configuration and credentials files.")
    access_key_id: str | None = option(
        None, description="With secret_access_key, replaces the credentials that botocore would find.", secret=True
    )
    secret_access_key: str | None = option(None, description="The secret that goes with access_key_id.", secret=True)
    session_token: str | None = option(None, description="The token of temporary keys.", secret=True)
    anonymous: bool = option(False, description="Looks for no credentials and signs nothing, for public buckets.")
    requester_pays: bool = option(False, description="Agrees to pay for requests to a Requester Pays bucket.")
    ca_bundle: str | None = option(
        None, description="A PEM file of the authorities to trust. The default is AWS_CA_BUNDLE or the profile's."
    )
    verify: bool = option(
        True, description="False accepts any certificate, so anyone on the way can pose as the store."
    )
    addressing_style: Literal["path", "virtual"] | None = option(
        None, description="Whether the bucket is named in the path or in the host. The default is the profile's."
    )
    part_size: Size = option(
        "8MiB",
        description="The size of an upload's parts. An object can have 10,000 of them.",
        minimum="5MiB",
        maximum="5GiB",
        per_file=True,
    )
    content_type: str | None = option(None, description="The Content-Type of objects that are written.", per_file=True)
    metadata: Mapping[str, str] | None = option(
        None, description="The user's metadata of objects that are written. Names go into lower case.", per_file=True
    )
    upload_headers: Mapping[str, str] | None = option(
        None,
        description="Headers for objects that are written or copied, such as x-amz-storage-class. "
        "A customer's encryption key is sent with reads too.",
        per_file=True,
        secret=True,
    )


class Route(NamedTuple):
    """Where one bucket's requests go, and how they are signed."""

    origin: str
    host: str
    path: str  # of the bucket, without a final slash; empty if the host names it
    region: str
    service: str


class Account:
    """Any thread may call it. Making one reads local files only; credentials are looked for when first needed."""

    def __init__(self, options: S3Options) -> None:
        self.routes = Memo[str, Route]()  # by bucket, in the region where it was last found
        self._options = options
        self._credentials = Once(self._find_credentials)
        self._constant: ReadOnlyCredentials | None = None  # checked already, and of a kind that is never refreshed
        self._rules = Once(self._load_rules)
        self._session = session = botocore.session.Session(profile=trimmed(options.profile) or None)
        setting = session.get_config_variable
        try:
            endpoint = trimmed(options.endpoint_url) or trimmed(_configured_endpoint(session))
            regions = (options.region, os.environ.get("AWS_REGION"), setting("region"))
            self.ca_bundle: str | None = options.ca_bundle or setting("ca_bundle") or None
            s3 = setting("s3") or {}
            style = options.addressing_style or s3.get("addressing_style")
            self._rule_settings = {
                "UseFIPS": bool(setting("use_fips_endpoint")),
                "UseDualStack": bool(s3.get("use_dualstack_endpoint", setting("use_dualstack_endpoint"))),
                "Accelerate": bool(s3.get("use_accelerate_endpoint")),
                "ForcePathStyle": style == "path",
            }
        except botocore.exceptions.BotoCoreError as error:
            raise InvalidArgumentError(f"the AWS configuration cannot be used: {error}") from None
        self._virtual_hosts = style == "virtual"
        self.endpoint = clean_endpoint(endpoint, _ENDPOINT) if endpoint else None
        self.region = next(filter(None, map(trimmed, regions)), "us-east-1")
        if not REGION.fullmatch(self.region):
            raise InvalidArgumentError(f"the region cannot be {self.region!r}: expected a name such as 'eu-west-1'")
        if not self.endpoint:
            self.region = self.region.lower()

    @property
    def store(self) -> tuple[str, ...]:
        """What tells this store from others. On AWS a bucket's name is unique within its partition."""
        if not self.endpoint:
            # The same bucket is reached through any region of a partition, so only the partition counts.
            apart = re.match(r"cn-|us-gov-|[a-z]+-iso[a-z]?-|eusc-", self.region)
            return ("aws", apart[0] if apart else "")
        # Elsewhere, tenants of one endpoint may each have a bucket of the same name.
        if self._options.anonymous:
            return (self.endpoint,)
        if key := trimmed(self._options.access_key_id):
            return (self.endpoint, key)
        ambient = "" if self._options.profile else os.environ.get("AWS_ACCESS_KEY_ID", "")
        profile = self._session.get_scoped_config()
        named = (self._session.profile or "", profile.get("aws_access_key_id", ""), os.environ.get("AWS_ROLE_ARN", ""))
        return (self.endpoint, ambient) if ambient else (self.endpoint, *named)

    def credentials(self) -> ReadOnlyCredentials | None:
        """None if anonymous. botocore refreshes expiring ones, once for all threads."""
        if self._options.anonymous:
            return None
        if self._constant:
            return self._constant
        source = self._credentials()
        with _credential_errors():
            if isinstance(source, RefreshableCredentials) and source.refresh_needed():
                found = forking.delaying_forks(source.get_frozen_credentials)  # a refresh imports, and uses OpenSSL
            else:
                found = source.get_frozen_credentials()
        if not VISIBLE.fullmatch(f"{found.access_key}{found.token}"):
            raise InvalidArgumentError("the access key or session token holds a space, control or non-ASCII character")
        if type(source) is Credentials:
            self._constant = found
        return found

    def route(self, bucket: str, region: str) -> Route:
        """The route to a bucket, an access point's ARN, or with "" the service itself."""
        special = bucket.startswith("arn:") or is_directory_bucket(bucket)
        if self.endpoint and not special and not self._virtual_hosts:
            return _route(f"{self.endpoint}/{bucket}", region, "s3")
        parameters: dict[str, Any] = {"Endpoint": self.endpoint} if self.endpoint else dict(self._rule_settings)
        if bucket:
            parameters["Bucket"] = bucket
        if special:
            parameters["ForcePathStyle"] = False
        if bucket.startswith("arn:"):
            region = bucket.split(":")[3] or region
        try:
            # Directory buckets take ordinary signatures too, which spares keeping a session for each.
            found = self._rules().resolve_endpoint(Region=region, DisableS3ExpressSessionAuth=True, **parameters)
        except botocore.exceptions.BotoCoreError as error:
            raise InvalidArgumentError(f"there is no endpoint for this bucket: {error}") from None
        for scheme in found.properties["authSchemes"]:
            if scheme["name"] == "sigv4":
                return _route(found.url, scheme["signingRegion"], scheme["signingName"])
        raise UnsupportedError("this name needs SigV4A signatures; use a bucket or an access point of one region")

    def _load_rules(self) -> Any:
        loader = self._session.get_component("data_loader")
        return EndpointProvider(loader.load_service_model("s3", "endpoint-rule-set-1"), loader.load_data("partitions"))

    def _find_credentials(self) -> Credentials:
        options = self._options
        key, secret, token = map(trimmed, (options.access_key_id, options.secret_access_key, options.session_token))
        if key and secret:
            return Credentials(key, secret, token or None)
        if key or secret or token:
            missing = "secret_access_key" if key else "access_key_id"
            raise InvalidArgumentError(f"the S3 keys are incomplete: the option {missing!r} is not set")
        with _credential_errors():
            found: Credentials | None = forking.delaying_forks(self._session.get_credentials)
        if found is None:
            raise PermissionDeniedError(
                "no AWS credentials were found; set them in the environment, a profile or the options, "
                "or for a public bucket set the option 'anonymous' to true"
            )
        return found


def is_directory_bucket(bucket: str) -> bool:
    """Whether the name is that of an S3 Express bucket, or of an access point to one."""
    return bucket.endswith(("--x-s3", "--xa-s3"))


@contextlib.contextmanager
def _credential_errors() -> Iterator[None]:
    """A provider's failure must not pass for a fact about the object, as its FileNotFoundError would."""
    try:
        yield
    except (botocore.exceptions.ConnectionError, botocore.exceptions.HTTPClientError) as error:
        raise UnavailableError(f"the source of AWS credentials did not answer ({type(error).__name__})") from None
    except botocore.exceptions.ClientError as error:
        code = error.response.get("Error", {}).get("Code")
        passing = code in _PASSING_FAULTS or error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0) >= 500
        kind = UnavailableError if passing else PermissionDeniedError
        raise kind(f"AWS credentials could not be had: {error.operation_name} answered {code}") from None
    except botocore.exceptions.CredentialRetrievalError as error:
        # Its text quotes whatever the provider printed, which may be the keys.
        provider = error.kwargs.get("provider")
        kind = UnavailableError if provider == "container-role" else PermissionDeniedError
        raise kind(f"AWS credentials could not be had: the provider {provider!r} failed") from None
    except (botocore.exceptions.BotoCoreError, OSError, RuntimeError, ValueError) as error:
        raise PermissionDeniedError(f"AWS credentials could not be had: {error}") from None


def _configured_endpoint(session: botocore.session.Session) -> str | None:
    if ensure_boolean(session.get_config_variable("ignore_configured_endpoint_urls")):
        return None
    endpoint: str | None = ConfiguredEndpointProvider(session.full_config, session.get_scoped_config(), "s3").provide()
    return endpoint


def _route(url: str, region: str, service: str) -> Route:
    scheme, host, path, _, _ = urlsplit(url)
    return Route(f"{scheme}://{host}", host, path.rstrip("/"), region, service)
