"""The content codings of HTTP bodies."""

import functools
import re
import zlib

from ... import InvalidArgumentError
from .errors import TOO_LARGE, UNKNOWN_ENCODING, Refusal

_WINDOW_BITS = {b"deflate": zlib.MAX_WBITS, b"gzip": 16 + zlib.MAX_WBITS}
_ACCEPTED = re.compile(
    rb"(?:^|,)\s*(gzip|deflate|identity)\s*(?:;\s*q=([01](?:\.\d*)?))?\s*(?=,|$)"
)


def decompress(chunks: list[bytes], coding: bytes, limit: int) -> bytes:
    """Inflate a body, but never to more than `limit` bytes."""
    if coding not in _WINDOW_BITS:
        problem = f"the Content-Encoding {coding.decode('latin-1')!r} is neither gzip nor deflate"
        raise Refusal(UNKNOWN_ENCODING, problem)
    inflater = zlib.decompressobj(_WINDOW_BITS[coding])
    try:
        body = inflater.decompress(b"".join(chunks), limit + 1)
    except zlib.error as error:
        raise InvalidArgumentError(f"the body is not {coding.decode()} data: {error}") from None
    if len(body) > limit:
        raise Refusal(TOO_LARGE, f"the body inflates to more than the limit of {limit} bytes")
    if not inflater.eof or inflater.unused_data:
        raise InvalidArgumentError(f"the body is not exactly one {coding.decode()} stream")
    return body


def compress(body: bytes, coding: bytes) -> bytes:
    deflater = zlib.compressobj(zlib.Z_BEST_SPEED, wbits=_WINDOW_BITS[coding])
    return deflater.compress(body) + deflater.flush()


@functools.lru_cache(16)
def preferred_coding(accept_encoding: bytes) -> bytes | None:
    """The coding that the client weighs highest, or None to send the body as it is."""
    offers = [(float(q or 1), coding) for coding, q in _ACCEPTED.findall(accept_encoding.lower())]
    weight, coding = max(offers, key=lambda offer: offer[0], default=(0, b""))
    return coding if weight and coding in _WINDOW_BITS else None
