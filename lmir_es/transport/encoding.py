"""Encodes request paths and bodies, and decodes response bodies."""

import json
from typing import Any
from urllib.parse import quote

import msgspec

from lmir_es.errors import InputError
from lmir_es.json_values import to_json_value


def build_index_path(index: str, *segments: str) -> str:
    """Return the URL path of the index expression `index`, followed by `segments`."""
    return "/".join(["", quote(index, safe=",*"), *segments])


def _encode_extension_type(value: Any) -> Any:
    """Convert a `value` whose type msgspec does not support."""
    if getattr(getattr(value, "dtype", None), "kind", "") == "f":
        return value.tolist()  # a vector needs no conversion of each element
    converted = to_json_value(value, "request body")
    if converted is None:  # in a range query, null would remove the bound
        raise TypeError(f"{value!r} is a missing value")
    return converted


_ENCODER = msgspec.json.Encoder(enc_hook=_encode_extension_type, decimal_format="number")


def encode_json(body: Any) -> bytes:
    """Return `body` as JSON; raise `InputError` if it has no JSON form."""
    try:
        return _ENCODER.encode(body)
    except (TypeError, ValueError, RecursionError, msgspec.EncodeError) as error:
        raise InputError(f"cannot be sent as JSON: {error}") from None


def decode_json(content: bytes, response_type: Any) -> Any:
    """Return `content` as `response_type`; raise `ValueError` or `DecodeError` if it is not one.

    An unpaired surrogate, which the engines can store, becomes `?`.
    """
    try:
        return msgspec.json.decode(content, type=response_type)
    except msgspec.DecodeError:
        return convert_json(json.loads(content), response_type)


def convert_json(body: Any, response_type: Any) -> Any:
    """Return the parsed JSON `body` as `response_type`; raise `ValidationError` if it is not one.

    `body` is encoded again, because `response_type` can have fields of raw JSON.
    """
    try:
        content = msgspec.json.encode(body)
    except UnicodeEncodeError:
        content = json.dumps(body, ensure_ascii=False).encode(errors="replace")
    return msgspec.json.decode(content, type=response_type)
