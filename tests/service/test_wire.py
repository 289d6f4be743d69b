import json
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from labctl.errors import LabctlError
from labctl.service import messages, wire

ARRAYS = st.lists(arrays(st.sampled_from(["u1", "<u2", ">u2", "<i8"]), array_shapes(max_dims=2)), max_size=3)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=4), inner, max_size=3),
    max_leaves=6,
)
EXPOSE = messages.Expose(
    patterns=[messages.PatternPlace(slm="π", top_px=1, left_px=2), None], exposure_s=0.1, acquisition_id="a"
)


def as_sent(parts):
    return [bytes(part) for part in parts]


def decode_or_refuse(parts):
    """Whatever is accepted is what its header says it is. Anything else gets one line."""
    for decode in (wire.decode_request, wire.decode_reply):
        with suppress(wire.Malformed):
            decode(parts)
    try:
        request, decoded = wire.decode_request(parts)
    except wire.Malformed as error:
        refusal = str(error)
        assert wire.decode_reply(wire.encode(error.message_id, messages.failure(error)))[1].body.message  # noqa: PT017
    else:
        assert [(array.dtype.str, array.shape) for array in decoded] == request.arrays
        return
    assert len(refusal.splitlines()) == 1
    assert len(refusal) <= 300


@given(st.integers(0, 2**53 - 1), ARRAYS, st.floats(allow_nan=False, allow_infinity=False), st.text())
def test_a_message_comes_back_as_it_was(message_id, sent, exposure_s, name):
    body = EXPOSE.model_copy(update={"exposure_s": exposure_s, "acquisition_id": name})
    sent = [array.T for array in sent]
    request, received = wire.decode_request(as_sent(wire.encode(message_id, body, sent, lease="x", turn=3)))
    assert (request.id, request.body, request.lease, request.turn) == (message_id, body, "x", 3)
    assert all(np.array_equal(*pair) for pair in zip(sent, received, strict=True))


@given(st.lists(st.binary(), max_size=3))
def test_random_bytes_are_refused(parts):
    with pytest.raises(wire.Malformed):
        wire.decode_request(parts)


@given(ARRAYS, st.data())
def test_damaged_bytes_never_crash_the_decoder(sent, data):
    parts = as_sent(wire.encode(1, EXPOSE, sent))
    which = data.draw(st.integers(0, len(parts) - 1))
    start = data.draw(st.integers(0, len(parts[which])))
    cut = data.draw(st.integers(0, 4))
    parts[which] = parts[which][:start] + data.draw(st.binary(max_size=4)) + parts[which][start + cut :]
    decode_or_refuse(parts)


@given(JSON, st.data())
def test_any_value_in_any_field_never_crashes_the_decoder(value, data):
    text, *parts = as_sent(wire.encode(1, EXPOSE, [np.zeros((2, 3), "u2")], lease="x", turn=0))
    node = header = json.loads(text)
    while True:
        key = data.draw(st.sampled_from(list(node) if isinstance(node, dict) else range(len(node))))
        if not isinstance(node[key], dict | list) or data.draw(st.booleans()):
            break
        node = node[key]
    node[key] = value
    decode_or_refuse([json.dumps(header).encode(), *parts])


def test_deep_nesting_is_refused():
    with pytest.raises(wire.Malformed):
        wire.decode_request([b'{"version": 1, "id": 1, "body": ' + b"[" * 1_000_000])


def test_large_arrays_are_not_copied_and_too_large_ones_are_refused_by_the_sender():
    levels = np.zeros((1080, 1920), np.uint8)
    text, part = wire.encode(1, EXPOSE, [levels])
    assert np.shares_memory(wire.decode_request([text, memoryview(part).cast("B")])[1][0], levels)
    with pytest.raises(LabctlError, match="too many"):
        wire.encode(1, EXPOSE, [levels] * 200)
