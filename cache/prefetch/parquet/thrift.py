"""Just enough of Thrift's compact protocol to pick a few fields out of a structure.

Each function takes a position and gives back the one after what it read. Bad input raises ValueError or IndexError,
in time that is linear in `data`, whatever counts it claims.
"""

STOP, TRUE, FALSE, BYTE, I16, I32, I64, DOUBLE, BINARY, LIST, SET, MAP, STRUCT, UUID = range(14)

_DEEPEST = 16
_WIDTHS = {TRUE: 0, FALSE: 0, BYTE: 1, DOUBLE: 8, UUID: 16}


def _unsigned(data: bytes, at: int) -> tuple[int, int]:
    value = shift = 0
    while (byte := data[at]) > 127:
        value |= (byte & 127) << shift
        shift += 7
        at += 1
        if shift > 63:
            raise ValueError("a number is too long")
    return value | byte << shift, at + 1


def integer(data: bytes, at: int) -> tuple[int, int]:
    value, at = _unsigned(data, at)
    return (value >> 1) ^ -(value & 1), at


def list_header(data: bytes, at: int) -> tuple[int, int, int]:
    """The number of items, their kind, and where the first is."""
    head = data[at]
    count, at = (head >> 4, at + 1) if head < 0xF0 else _unsigned(data, at + 1)
    return count, head & 15, at


def field_header(data: bytes, at: int, previous: int) -> tuple[int, int, int]:
    """The number of the field that follows field `previous`, its kind, and where its value is."""
    head = data[at]
    if head > 15 or not head:
        return previous + (head >> 4), head & 15, at + 1
    number, at = integer(data, at + 1)
    return number, head, at


def find_field(data: bytes, at: int, wanted: int, wanted_kind: int) -> int:
    """Where the value of a required field is, in the structure that starts at `at`."""
    number = 0
    while True:
        number, kind, at = field_header(data, at, number)
        if number == wanted and kind == wanted_kind:
            return at
        at = skip(data, at, kind)  # which refuses STOP


def skip(data: bytes, at: int, kind: int, depth: int = 0) -> int:
    """Passes over one field's value."""
    if depth > _DEEPEST:
        raise ValueError("nested too deeply")
    if kind == STRUCT:
        return skip_fields(data, at, depth + 1)
    if kind in (LIST, SET):
        count, kind, at = list_header(data, at)
        return _skip_items(data, at, count, (kind,), depth + 1)
    if kind == MAP:
        count, at = _unsigned(data, at)
        return _skip_items(data, at + 1, count, divmod(data[at], 16), depth + 1) if count else at
    if I16 <= kind <= I64:
        return _unsigned(data, at)[1]
    if kind == BINARY:
        length, at = _unsigned(data, at)
        return at + length
    if kind not in _WIDTHS:
        raise ValueError("an unknown kind of value")
    return at + _WIDTHS[kind]


def skip_fields(data: bytes, at: int, depth: int = 0) -> int:
    """Passes over the rest of a structure. Most of a parse is spent here, so the common kinds are inlined."""
    inside = 0  # structures that are open within this one
    while True:
        head = data[at]
        at += 1
        if head < 16:
            if not head:
                if not inside:
                    return at
                inside -= 1
                continue
            at = _unsigned(data, at)[1]
        kind = head & 15
        if 3 < kind < 7:  # an integer
            while data[at] > 127:
                at += 1
            at += 1
        elif kind == 8 and data[at] < 128:  # a short binary
            at += data[at] + 1
        elif kind == 12:  # a structure
            inside += 1
            if inside > _DEEPEST:
                raise ValueError("nested too deeply")
        elif kind == 9 and data[at] < 0xF0 and data[at] & 15 in (5, 6):  # a short list of integers
            count = data[at] >> 4
            at += 1
            while count:
                count -= data[at] < 128
                at += 1
        elif not 0 < kind < 3:  # a boolean's value is in its header
            at = skip(data, at, kind, depth)


def _skip_items(data: bytes, at: int, count: int, kinds: tuple[int, ...], depth: int) -> int:
    if count > len(data) - at or depth > _DEEPEST:
        raise ValueError("too many items, or nested too deeply")
    if kinds == (STRUCT,):
        for _ in range(count):
            at = skip_fields(data, at, depth)
        return at
    for _ in range(count):
        for kind in kinds:
            at = at + 1 if kind in (TRUE, FALSE) else skip(data, at, kind, depth)  # as an item, a boolean takes a byte
    return at
