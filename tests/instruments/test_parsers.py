import math
from contextlib import suppress
from functools import partial

import pytest
from hypothesis import given
from hypothesis import strategies as st

from labctl_drivers import cobolt, obis, sc10, smc100, thorlabs_pm
from labctl_drivers.links import replies

PIECES = [*'019Aef+-.,_"> \r\n\x00\xb2', "OK", "ERR", "ON", "inf", "nan", "E999", "1TS", "ens?", "CMD_"]
near_misses = st.lists(st.sampled_from(PIECES), max_size=12).map("".join)
received = near_misses | st.binary(max_size=40).map(lambda data: data.decode("latin-1"))
floats = st.floats(-1e9, 1e9)
PARSERS = [
    replies.number,
    replies.flag,
    replies.printable,
    partial(replies.hex_word, digits=8),
    cobolt.unwrap,
    obis.unwrap,
    partial(sc10.unwrap, command="ens?"),
    partial(smc100.unwrap, command="1TS"),
    smc100.parse_status,
    thorlabs_pm.parse_sensor,
    thorlabs_pm.parse_power_w,
    thorlabs_pm.parse_error,
]


@pytest.mark.parametrize("parse", PARSERS)
@given(text=received)
def test_any_bytes_give_a_finite_value_or_a_reason(parse, text):
    try:
        value = parse(text)
    except ValueError as error:
        value = str(error)
        assert value.isprintable()
    assert not isinstance(value, float) or math.isfinite(value)


@given(floats, st.sampled_from(["{!r}", "{:.17E}", "{:+.17e}"]))
def test_a_number_survives_every_framing(value, form):
    text = form.format(value)
    assert replies.number(cobolt.unwrap(text)) == value
    assert replies.number(obis.unwrap(f"{text}\r\nOK")) == value
    assert replies.number(sc10.unwrap(f"open?\r{text}\r>", "open?")) == value
    assert replies.number(smc100.unwrap(f"12SL{text}", "12SL?")) == value
    assert thorlabs_pm.parse_power_w(text) == value


@given(floats, st.integers(0, 30), st.sampled_from("\x00\xff\xb2_, \r\n"))
def test_a_number_with_a_stray_byte_is_refused(value, at, stray):
    text = f"{value:.8E}"
    with pytest.raises(ValueError, match="not a number"):
        replies.number(text[:at] + stray + text[at:])


@given(st.floats().filter(lambda value: not abs(value) < 1e12))
def test_no_huge_number_is_a_power(value):
    with pytest.raises(ValueError, match="range"):
        thorlabs_pm.parse_power_w(f"{value:E}")


@given(received, st.sampled_from(["error", "Error", "ERROR"]), received, st.integers(0, 999))
def test_a_refusal_is_never_a_value(before, word, after, code):
    values = []
    for parse, reply in [
        (cobolt.unwrap, before + word + after),
        (obis.unwrap, f"{before}ERR-{code}"),
        (partial(sc10.unwrap, command="ens?"), f"ens?\r{before}CMD_ARG_INVALID{after}\r>"),
    ]:
        with suppress(ValueError):
            values.append(parse(reply))
    assert not values


@given(
    st.integers(0, 0xFFFF),
    st.sampled_from(
        [
            ("0A", "NOT_HOMED"),
            ("11", "NOT_HOMED"),
            ("1F", "HOMING"),
            ("28", "MOVING"),
            ("32", "READY"),
            ("35", "READY"),
            ("3C", "DISABLED"),
            ("3E", "DISABLED"),
        ]
    ),
)
def test_stage_status(error_bits, state):
    status = smc100.parse_status(f"{error_bits:04X}{state[0]}")
    assert (status.error_bits, status.state.name) == (error_bits, state[1])
    assert ("following error" in str(status)) == bool(error_bits & 0x20)


@given(st.integers(-999, 999), st.sampled_from(["{:d}", "{:+d}"]))
def test_only_code_zero_ends_the_error_queue(code, form):
    assert bool(thorlabs_pm.parse_error(form.format(code) + ',"No error, or one"')) == (code != 0)


@pytest.mark.parametrize(
    ("model", "dialect"),
    [
        ("0488-06-01-0100-100", cobolt.MLD),
        ("1064-06-03-1000-100", cobolt.MLD),
        ("0532-06-91-0100-100", cobolt.DPL),
        ("0561-06-51-0100-200", cobolt.DPL),
        ("0520-06-01-0080-1100", cobolt.SCPI),
        ("0532-06-91-0100-1200-C", cobolt.SCPI),
    ],
)
def test_cobolt_dialect(model, dialect):
    assert cobolt.commands_for(model) is dialect
