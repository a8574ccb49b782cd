"""S3's XML: pages of a listing, errors, and the documents of uploads and deletes."""

import dataclasses
import functools
import json
from collections.abc import Iterable, Mapping
from datetime import datetime
from html import escape
from urllib.parse import unquote_plus
from xml.etree import ElementTree

from warmfs.core.errors import DataLossError, Error, UnavailableError
from warmfs.core.file_info import FOLDER, FileInfo
from warmfs.fs_plugins._objectstore.objects import Entry, Page
from warmfs.fs_plugins._objectstore.xml_replies import parse_xml

_NAMESPACE = "http://s3.amazonaws.com/doc/2006-03-01/"
_decoded_folder = functools.lru_cache(maxsize=32)(unquote_plus)


def error_fields(body: str) -> dict[str, str]:
    """Code, Message and the like; nothing if the body is not an S3 error."""
    try:
        root = parse_xml(body, "error")
    except Error:
        return {}
    if root.tag.rpartition("}")[2] != "Error":
        return {}
    return _fields(root)


def object_page(body: bytes) -> Page:
    root, space = document(body, "ListBucketResult")
    encoded = root.findtext(f"{space}EncodingType") == "url"
    entries = _objects(root.findall(f"{space}Contents"), space)
    for item in root.findall(f"{space}CommonPrefixes"):
        entries += [(prefix.text or "", FOLDER) for prefix in item.findall(f"{space}Prefix")]
    if encoded:
        entries = [(_decoded(key) if "%" in key or "+" in key else key, info) for key, info in entries]
    token = root.findtext(f"{space}NextContinuationToken", "")
    truncated = root.findtext(f"{space}IsTruncated", "").strip().lower()
    if truncated == "true" and not token:
        raise DataLossError("the store cut its listing short and gave no token to go on with (it lacks ListObjectsV2)")
    return Page(entries, "" if truncated == "false" else token)


def version_page(body: bytes) -> Page:
    """Its token is the next key and version id, as JSON."""
    root, space = document(body, "ListVersionsResult")
    items = root.findall(f"{space}Version")
    decode = _decoded if root.findtext(f"{space}EncodingType") == "url" else str
    entries = [
        (decode(key), dataclasses.replace(info, version_id=item.findtext(f"{space}VersionId") or "null"))
        for item, (key, info) in zip(items, _objects(items, space), strict=True)
    ]
    if root.findtext(f"{space}IsTruncated", "").strip().lower() != "true":
        return Page(entries, "")
    key, version_id = (root.findtext(f"{space}Next{name}Marker", "") for name in ("Key", "VersionId"))
    return Page(entries, json.dumps([decode(key), version_id]))


def _objects(items: list[ElementTree.Element], space: str) -> list[Entry]:
    key_tag, size_tag, etag_tag, time_tag = (space + tag for tag in ("Key", "Size", "ETag", "LastModified"))
    entries = []
    try:
        for item in items:
            etag, when = item.findtext(etag_tag, ""), item.findtext(time_tag)
            version, validator = split_etag(etag)
            # Whole seconds, as in a Last-Modified header, so that a listing and a stat agree.
            mtime = datetime.fromisoformat(when).timestamp() // 1 if when else None
            info = FileInfo(size=int(item.findtext(size_tag, "")), version=version, validator=validator, mtime=mtime)
            entries.append((item.findtext(key_tag, ""), info))
    except ValueError:
        raise DataLossError("the store's listing holds a size or time that cannot be read") from None
    return entries


def _decoded(key: str) -> str:
    """Neighbouring keys share their folder, which is often the only part with an escape."""
    folder, slash, name = key.rpartition("/")
    return _decoded_folder(folder) + slash + (unquote_plus(name) if "%" in name or "+" in name else name)


def bucket_page(body: bytes) -> Page:
    root, space = document(body, "ListAllMyBucketsResult")
    names = root.findall(f"{space}Buckets/{space}Bucket/{space}Name")
    return Page([(f"{name.text}/", FOLDER) for name in names], root.findtext(f"{space}ContinuationToken", ""))


def field(body: bytes, name: str, child: str) -> str:
    """The text of `child` in the document `name`."""
    root, space = document(body, name)
    if text := root.findtext(space + child):
        return text
    raise UnavailableError(f"the store's {name} has no {child}")


def optional_fields(body: bytes, name: str, *children: str) -> dict[str, str]:
    root, space = document(body, name)
    return {child: text for child in children if (text := root.findtext(space + child))}


def tags(body: bytes) -> list[tuple[str, str]]:
    root, space = document(body, "Tagging")
    return [(tag.findtext(f"{space}Key", ""), tag.findtext(f"{space}Value", "")) for tag in root.iter(f"{space}Tag")]


def delete_errors(body: bytes) -> list[dict[str, str]]:
    root, space = document(body, "DeleteResult")
    return [_fields(error) for error in root.findall(f"{space}Error")]


def key_list(keys: Iterable[str]) -> bytes:
    items = "".join(f"<Object><Key>{escape(key, quote=False)}</Key></Object>" for key in keys)
    return f'<Delete xmlns="{_NAMESPACE}"><Quiet>true</Quiet>{items}</Delete>'.encode()


def part_list(receipts: Iterable[Mapping[str, str]]) -> bytes:
    """A receipt holds a part's ETag, and perhaps its checksum, by the names of their elements."""
    items = ""
    for number, receipt in enumerate(receipts, 1):
        fields = "".join(f"<{name}>{escape(text, quote=False)}</{name}>" for name, text in receipt.items())
        items += f"<Part><PartNumber>{number}</PartNumber>{fields}</Part>"
    return f'<CompleteMultipartUpload xmlns="{_NAMESPACE}">{items}</CompleteMultipartUpload>'.encode()


def split_etag(etag: str) -> tuple[str | None, str | None]:
    """The version and the validator: a tag is one or the other. Stores differ on whether it comes in quotes."""
    etag = etag.strip()
    return (None, etag) if etag.startswith("W/") else (etag.strip('"') or None, None)


def document(body: bytes, name: str) -> tuple[ElementTree.Element, str]:
    """The root and its namespace. Another document must not pass for an empty listing or a success."""
    what = "listing" if name.startswith("List") else "reply"
    root = parse_xml(body, what)
    found = root.tag.rpartition("}")[2]
    if found == "Error":
        raise UnavailableError(f"the store failed while it was making the {what}")
    if found != name:
        raise Error(f"the answer is not an S3 {what}; check the option 'endpoint_url'")
    return root, root.tag.removesuffix(name)


def _fields(element: ElementTree.Element) -> dict[str, str]:
    return {child.tag.rpartition("}")[2]: (child.text or "").strip() for child in element}
