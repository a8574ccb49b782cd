"""Pickles made by release 0.1 name modules that have since moved. Importing this lets them load."""

import sys

from warmfs._files import decoding, modes
from warmfs.core import file_info
from warmfs.registry.options import values
from warmfs.registry.settings import scopes, sources

sys.modules.update(
    {
        "warmfs._decoding": decoding,
        "warmfs._modes": modes,
        "warmfs.core.files": file_info,
        "warmfs.registry.scopes": scopes,
        "warmfs.registry.sources": sources,
        "warmfs.registry.values": values,
    }
)
