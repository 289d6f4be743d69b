"""A message is a JSON header followed by raw arrays. docs/reference/wire-protocol.md is the specification."""

import math
from collections.abc import Sequence
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError
from pydantic_core import to_json

from labctl.array_files import Array
from labctl.errors import LabctlError
from labctl.service.messages import Answer, RequestBody

VERSION = 1
MAX_HEADER_BYTES = 4 << 20
MAX_PART_BYTES = 128 << 20
MAX_MESSAGE_BYTES = 256 << 20
MAX_ARRAYS = 1024
DTYPES = {code: np.dtype(code) for code in ("|u1", "<u2", "<i8")}

Part = bytes | memoryview
Count = Annotated[int, Field(ge=0, lt=1 << 53)]
Length = Annotated[int, Field(ge=1, le=MAX_PART_BYTES)]
ArraySpec = tuple[
    Literal["|u1", "<u2", "<i8"], Annotated[tuple[Length, ...], Field(min_length=1, max_length=2)]
]


class Malformed(LabctlError):
    """A message breaks the protocol. `message_id` is its id, or 0 if none could be read."""

    def __init__(self, message: str, message_id: int = 0) -> None:
        super().__init__(message)
        self.message_id = message_id


class Header(BaseModel):
    """The first part of every message, which gives the type and shape of each further part."""

    model_config = ConfigDict(extra="forbid", strict=True)

    version: Literal[1]
    id: Count
    arrays: list[ArraySpec] = Field(default_factory=list, max_length=MAX_ARRAYS)


class Request(Header):
    """The header of a message from a client."""

    body: RequestBody
    lease: str = Field("", max_length=64)
    # Requests that drive the bench are numbered from 0 within a lease, and run in that order, once.
    turn: Count = 0


class Reply(Header):
    """The header of a message from a service. It repeats the request's id."""

    body: Answer


class Received(NamedTuple):
    """A reply's content."""

    body: Any
    arrays: list[Array]


def encode(message_id: int, body: BaseModel, arrays: Sequence[Array] = (), **envelope: Any) -> list[Any]:
    """Returns a message's parts. Raises `LabctlError` if it is too large.

    The arrays are not copied, unless they are strided or of the other byte order.
    """
    parts = [np.ascontiguousarray(array, array.dtype.newbyteorder("<")) for array in arrays]
    sizes = [part.nbytes for part in parts]
    if max(sizes, default=0) > MAX_PART_BYTES or sum(sizes) > MAX_MESSAGE_BYTES:
        raise LabctlError(f"{sum(sizes):,} bytes are too many for one message.")
    specs = [(part.dtype.str, part.shape) for part in parts]
    return [
        to_json({"version": VERSION, "id": message_id, "arrays": specs, **envelope, "body": body}),
        *parts,
    ]


def decode_request(parts: Sequence[Part]) -> tuple[Request, list[Array]]:
    """Returns a request and its arrays, which are read-only. Raises `Malformed`."""
    header, arrays = _decode(Request, parts)
    for array in arrays:
        array.flags.writeable = False
    return header, arrays


def decode_reply(parts: Sequence[Part]) -> tuple[int, Received]:
    """Returns a reply's id and its content. Raises `Malformed`."""
    header, arrays = _decode(Reply, parts)
    return header.id, Received(header.body, arrays)


def _decode(model: type[Header], parts: Sequence[Part]) -> tuple[Any, list[Array]]:
    if not parts or len(parts[0]) > MAX_HEADER_BYTES:
        raise Malformed(f"A message starts with a header of at most {MAX_HEADER_BYTES:,} bytes.")
    text = bytes(parts[0])
    try:
        header = model.model_validate_json(text)
    except ValidationError as error:
        raise _refusal(text, error) from None
    if len(parts) - 1 != len(header.arrays):
        raise Malformed(f"{len(header.arrays)} arrays were announced, {len(parts) - 1} sent.", header.id)
    if sum(map(len, parts)) > MAX_MESSAGE_BYTES + len(text):
        raise Malformed(f"The message is over {MAX_MESSAGE_BYTES:,} bytes.", header.id)
    arrays = []
    for part, (code, shape) in zip(parts[1:], header.arrays, strict=True):
        if len(part) != math.prod(shape) * DTYPES[code].itemsize:
            raise Malformed("An array's bytes do not match its type and shape.", header.id)
        array: Array = np.ndarray(shape, DTYPES[code], part)
        arrays.append(array if array.flags.aligned else array.copy())
    return header, arrays


class _AnyVersion(BaseModel):
    """The two keys that every version of the protocol keeps."""

    version: Count
    id: Count = 0


def _refusal(text: bytes, error: ValidationError) -> Malformed:
    first = error.errors(include_url=False, include_input=False)[0]
    cause = f"Malformed message: {'.'.join(map(str, first['loc']))}: {first['msg']}"[:300]
    try:
        known = _AnyVersion.model_validate_json(text)
    except ValidationError:
        return Malformed(cause)
    if known.version != VERSION:
        cause = f"Protocol {known.version} met protocol {VERSION}. Install the same labctl on both sides."
    return Malformed(" ".join(cause.split()), known.id)
