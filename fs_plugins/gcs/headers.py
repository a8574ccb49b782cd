"""The options `content_type` and `upload_headers`, as the JSON API takes them. It would ignore most as headers."""

from warmfs.core.errors import InvalidArgumentError
from warmfs.fs_plugins._objectstore.objects import Head
from warmfs.fs_plugins._transport.transport import clean_headers
from warmfs.fs_plugins.gcs.account import GcsOptions
from warmfs.fs_plugins.gcs.requests import Json

TOKEN_KEY = "warmfs-upload"

_INHERITED = {
    "cache-control": "cacheControl",
    "content-disposition": "contentDisposition",
    "content-encoding": "contentEncoding",
    "content-language": "contentLanguage",
    "content-type": "contentType",
    "x-goog-custom-time": "customTime",
}
_FIELDS = {**_INHERITED, "x-goog-storage-class": "storageClass"}
_CUSTOMER_KEY = ("x-goog-encryption-algorithm", "x-goog-encryption-key", "x-goog-encryption-key-sha256")
_KMS_KEY, _ACL, _META = "x-goog-encryption-kms-key-name", "x-goog-acl", "x-goog-meta-"


class UploadSettings:
    """`query` is for an upload. `key_headers` hold a customer-supplied key, which reads need too."""

    def __init__(self, options: GcsOptions) -> None:
        self.query: dict[str, str] = {}
        self.key_headers: dict[str, str] = {}
        self._fields: dict[str, str] = {}
        self._metadata: dict[str, str] = {}
        for name, value in clean_headers(options.upload_headers, content_type=options.content_type).items():
            self._take(name, value)
        self._replaces_metadata = options.metadata is not None
        for name, value in (options.metadata or {}).items():
            if name.strip() in ("", TOKEN_KEY):
                raise InvalidArgumentError(f"the option 'metadata' cannot have the name {name!r}")
            self._metadata[name.strip()] = value

    def _take(self, typed: str, value: str) -> None:
        name = typed.lower()
        if name in _FIELDS:
            self._fields[_FIELDS[name]] = value.upper() if name == "x-goog-storage-class" else value
        elif name.startswith(_META):
            self._metadata[typed[len(_META) :]] = value
        elif name in _CUSTOMER_KEY:
            self.key_headers[name] = value
        elif name == _KMS_KEY:
            self.query["kmsKeyName"] = value
        elif name == _ACL:
            first, *rest = value.split("-")  # public-read is publicRead here
            self.query["predefinedAcl"] = first + "".join(map(str.capitalize, rest))
        else:
            known = ", ".join(sorted([*_FIELDS, *_CUSTOMER_KEY, _KMS_KEY, _ACL, _META + "*"]))
            raise InvalidArgumentError(f"the option 'upload_headers' cannot hold {typed}; GCS takes {known}")

    def resource(self, token: str, head: Head | None) -> Json:
        """The new object's description: these settings, laid over those of the object that it continues or copies."""
        old = head.fields if head else {}
        kept = {field: old[field] for field in _INHERITED.values() if old.get(field)}
        inherited = {} if self._replaces_metadata else old.get("metadata") or {}
        metadata = {**inherited, **self._metadata, TOKEN_KEY: token}
        return {"contentType": "application/octet-stream", **kept, **self._fields, "metadata": metadata}

    def continuing(self, old: Head | None) -> tuple[Json, dict[str, str]]:
        """The fields and the query with which a longer version keeps the storage class and KMS key of `old`."""
        fields, query = old.fields if old else {}, {}
        if (key := fields.get("kmsKeyName")) and not self.key_headers:
            query["kmsKeyName"] = key.partition("/cryptoKeyVersions/")[0]  # an upload may not name the key's version
        return {name: fields[name] for name in ("storageClass",) if fields.get(name)}, query | self.query

    @property
    def copy_query(self) -> dict[str, str]:
        return {f"destination{name[0].upper()}{name[1:]}": value for name, value in self.query.items()}

    @property
    def source_key_headers(self) -> dict[str, str]:
        return {name.replace("x-goog-", "x-goog-copy-source-"): value for name, value in self.key_headers.items()}
