"""Parsing the XML that a store sends."""

import contextlib
from xml.etree import ElementTree
from xml.parsers import expat

from warmfs.core.errors import DataLossError, UnavailableError


class _RootReachedError(Exception):
    """Stops a parser that was wanted only for the prologue."""


def parse_xml(body: bytes | str, what: str) -> ElementTree.Element:
    """The root. UnavailableError if the document is cut short or is no XML; DataLossError if it could expand."""
    body = body.lstrip()
    try:
        _refuse_declarations(body, what)
        return ElementTree.fromstring(body)
    except (ElementTree.ParseError, expat.ExpatError, ValueError, LookupError) as error:
        raise UnavailableError(f"the store's {what} is not whole XML ({error})") from None


def _refuse_declarations(body: bytes | str, what: str) -> None:
    """Entities and default attributes let a small document fill the memory, and no store uses them."""

    def doctype(name: str, system_id: str | None, public_id: str | None, has_declarations: bool) -> None:
        if has_declarations:
            raise DataLossError(f"the store's {what} has XML declarations of its own, such as entities")

    def root(name: str, attributes: object) -> None:
        raise _RootReachedError

    parser = expat.ParserCreate()
    parser.StartDoctypeDeclHandler, parser.StartElementHandler = doctype, root
    with contextlib.suppress(_RootReachedError):
        parser.Parse(body, True)
