"""Reading the Blob service's listings."""

import re
from collections.abc import Iterable, Iterator
from urllib.parse import unquote
from xml.etree import ElementTree

from warmfs.core.errors import DataLossError, Error, UnavailableError
from warmfs.core.file_info import FOLDER, FileInfo
from warmfs.fs_plugins._objectstore.objects import Entry, Page
from warmfs.fs_plugins._objectstore.xml_replies import parse_xml
from warmfs.fs_plugins._transport.replies import parse_http_date
from warmfs.fs_plugins.azure.requests import version_of


def parse_page(body: bytes, *, with_version_ids: bool = False) -> Page:
    """Blobs or containers. Anything but a listing must not pass for an empty one.

    A blob marked hdi_isfolder is a folder with no final slash.
    """
    root = parse_xml(body, "listing")
    if root.tag == "Error":
        raise UnavailableError("the store failed while it was making the listing")
    if root.tag != "EnumerationResults":
        raise Error("the answer is not an Azure listing; check the option 'endpoint_url'")
    entries = [(_name(item) + "/", FOLDER) for item in root.iterfind("Containers/Container")]
    entries += [_entry(item, with_version_ids) for item in root.iterfind("Blobs/*")]
    return Page(entries, root.findtext("NextMarker") or "")


def with_markers_in_place(entries: Iterable[Entry]) -> Iterator[Entry]:
    """Gives a marked folder `d` as `d/`, and after `d.txt`, so that it stands next to what is in it."""
    held: list[str] = []
    for name, info in entries:
        while held and not held[-1] < name < held[-1] + "/":
            if (marker := held.pop() + "/") != name:
                yield marker, FOLDER
        if info.is_dir and not name.endswith("/"):
            held.append(name)
        else:
            yield name, info
    yield from ((name + "/", FOLDER) for name in reversed(held))


def _name(item: ElementTree.Element) -> str:
    element = item.find("Name")
    if element is None or not element.text:
        raise DataLossError("the store's listing holds an entry with no name")
    return unquote(element.text) if element.get("Encoded") == "true" else element.text


def _entry(item: ElementTree.Element, with_version_id: bool) -> Entry:
    name = _name(item)
    if item.tag == "BlobPrefix" or name.endswith("/"):
        return name, FOLDER
    facts = {each.tag: each.text or "" for each in item.findall("Properties/*")}
    metadata = {each.tag.lower(): (each.text or "").lower() for each in item.findall("Metadata/*")}
    if facts.get("ResourceType") == "directory" or metadata.get("hdi_isfolder") == "true":
        return name, FOLDER
    if not re.fullmatch(r"[0-9]{1,19}", length := facts.get("Content-Length", "")):
        raise DataLossError("the store's listing holds a size that cannot be read")
    mtime = parse_http_date(facts.get("Last-Modified"))
    version_id = item.findtext("VersionId") if with_version_id else None
    return name, FileInfo(size=int(length), version=version_of(facts.get("Etag")), mtime=mtime, version_id=version_id)
