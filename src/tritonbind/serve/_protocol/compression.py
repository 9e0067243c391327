"""The content codings of HTTP bodies."""

import functools
import re
import zlib
from collections.abc import Iterable
from typing import Any

from ... import InvalidArgumentError
from .errors import TOO_LARGE, UNKNOWN_ENCODING, Refusal

_WINDOW_BITS = {b"deflate": zlib.MAX_WBITS, b"gzip": 16 + zlib.MAX_WBITS}
_OFFER = re.compile(rb"(gzip|deflate|identity)(?:;q=([01](?:\.\d*)?))?")
_MAX_OFFERS = 64


def decompress(chunks: list[bytes], coding: bytes, limit: int) -> bytes:
    """Inflate a body, but never to more than `limit` bytes."""
    if coding not in _WINDOW_BITS:
        problem = f"the Content-Encoding {coding.decode('latin-1')!r} is neither gzip nor deflate"
        raise Refusal(UNKNOWN_ENCODING, problem)
    inflater = zlib.decompressobj(32 + zlib.MAX_WBITS)  # Either coding, as in NVIDIA's program.
    try:
        body = inflater.decompress(b"".join(chunks), limit + 1)
    except zlib.error as error:
        raise InvalidArgumentError(f"the body is not {coding.decode()} data: {error}") from None
    if len(body) > limit:
        raise Refusal(TOO_LARGE, f"the body inflates to more than the limit of {limit} bytes")
    if not inflater.eof or inflater.unused_data:
        raise InvalidArgumentError(f"the body is not exactly one {coding.decode()} stream")
    return body


def compress(parts: Iterable[Any], coding: bytes) -> bytes:
    deflater = zlib.compressobj(zlib.Z_BEST_SPEED, wbits=_WINDOW_BITS[coding])
    return b"".join([*map(deflater.compress, parts), deflater.flush()])


@functools.lru_cache(16)
def preferred_coding(accept_encoding: bytes) -> bytes | None:
    """The coding that the client weighs highest, or None to send the body as it is."""
    texts = accept_encoding.lower().translate(None, b" \t").split(b",", _MAX_OFFERS)
    offers = [(float(each[2] or 1), each[1]) for each in map(_OFFER.fullmatch, texts) if each]
    weight, coding = max(offers, key=lambda offer: offer[0], default=(0, b""))
    return coding if weight and coding in _WINDOW_BITS else None
