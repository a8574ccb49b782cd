"""V4 signed URLs. google-auth makes the signature, but only Google's storage client would build the URL."""

import hashlib
import time
from collections.abc import Callable, Mapping
from urllib.parse import quote, urlencode, urlsplit

from warmfs.fs_plugins._objectstore.objects import Location

_ALGORITHM = "GOOG4-RSA-SHA256"


def signed_url(
    endpoint: str,
    location: Location,
    method: str,
    seconds: int,
    query: Mapping[str, str],
    email: str,
    sign: Callable[[bytes], bytes],
) -> str:
    timestamp, url = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime()), urlsplit(endpoint)
    scope, path = f"{timestamp[:8]}/auto/storage/goog4_request", f"{url.path}/{location.bucket}/{quote(location.key)}"
    fields = {
        "X-Goog-Algorithm": _ALGORITHM,
        "X-Goog-Credential": f"{email}/{scope}",
        "X-Goog-Date": timestamp,
        "X-Goog-Expires": str(seconds),
        "X-Goog-SignedHeaders": "host",
        **query,
    }
    text = urlencode(sorted(fields.items()), quote_via=quote)
    request = f"{method}\n{path}\n{text}\nhost:{url.netloc}\n\nhost\nUNSIGNED-PAYLOAD"
    signature = sign(f"{_ALGORITHM}\n{timestamp}\n{scope}\n{hashlib.sha256(request.encode()).hexdigest()}".encode())
    return f"{url.scheme}://{url.netloc}{path}?{text}&X-Goog-Signature={signature.hex()}"
