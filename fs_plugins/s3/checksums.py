"""The additional checksums that S3 checks an upload against, and stores with the object."""

import base64
import hashlib
import zlib
from collections.abc import Callable

ALGORITHM = "x-amz-checksum-algorithm"
DIGESTS: dict[str, Callable[[bytes | memoryview], bytes]] = {
    "CRC32": lambda data: zlib.crc32(data).to_bytes(4),
    "SHA1": lambda data: hashlib.sha1(data, usedforsecurity=False).digest(),
    "SHA256": lambda data: hashlib.sha256(data).digest(),
}


def checksum_header(algorithm: str, data: bytes | memoryview) -> dict[str, str]:
    """Empty without an algorithm."""
    if not algorithm:
        return {}
    return {f"x-amz-checksum-{algorithm.lower()}": base64.b64encode(DIGESTS[algorithm](data)).decode()}
