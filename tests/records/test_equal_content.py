"""Two values get the same fingerprint exactly when their content is equal."""

import json
from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stream_dedupe.records.json import loads
from stream_dedupe.records.parser import RowParser, Rules
from tests.records.reading import SEED, parse, reason_for, records_of, rows_of

# Few names and values, so that documents often differ in one place only. An object is a tuple of pairs.
TEXTS = st.sampled_from(["a", "b", "", ":", "é", "😀", "\ud800", '"', "\\u003a", "\n\x00\x7f", "[{", "1"])
DIGITS = st.sampled_from([0, 1, -1, 15, 2**63, 2**64, 2**64 + 1, -(2**63) - 1, 10**17 + 1, 10**45 + 1])
POWERS = st.sampled_from([0, 0, -1, 1, -17, 39, 40, 41, -40, -41, -42, -43, 400, -400])
NUMBERS = st.fixed_dictionaries({"digits": DIGITS, "power": POWERS})


def objects(values):
    return st.lists(st.tuples(TEXTS, values), max_size=3).map(tuple)


VALUES = st.recursive(
    st.none() | st.booleans() | TEXTS | NUMBERS,
    lambda inner: st.lists(inner, max_size=3) | objects(inner),
    max_leaves=5,
)


def spell(value, random):
    """One of the many ways to write this value."""
    gap = random.choice(["", "", " ", "\r\n\t"])
    if isinstance(value, tuple):
        places = {name: random.random() for name, _ in value}
        pairs = sorted(value, key=lambda pair: places[pair[0]])
        return "{" + gap + ",".join(f"{spell(name, random)}{gap}:{spell(item, random)}" for name, item in pairs) + "}"
    if isinstance(value, list):
        return "[" + f",{gap}".join(spell(item, random) for item in value) + "]"
    if isinstance(value, dict):
        exponent = random.choice([0, 0, value["power"], -2, 3])
        shift = value["power"] - exponent
        digits = str(abs(value["digits"]) * 10 ** max(shift, 0)).rjust(1 - shift, "0")
        plain = f"{digits[:shift]}.{digits[shift:]}" if shift < 0 else digits + random.choice(["", ".0"])
        sign = "-" if value["digits"] < 0 or (value["digits"] == 0 and random.random() < 0.5) else ""
        return sign + plain + (f"{random.choice('eE')}{exponent:+03}" if exponent else "")
    if isinstance(value, str) and random.random() < 0.3:
        units = value.encode("utf-16-be", "surrogatepass")
        return '"' + "".join(f"\\u{units[at : at + 2].hex().upper()}" for at in range(0, len(units), 2)) + '"'
    return json.dumps(value, ensure_ascii=value == "\ud800" or random.random() < 0.5)


def content(text):
    """The model: exact numbers, and fields sorted by name with every repeat kept."""

    def number(spelling):
        return ("number", Fraction(spelling))

    def fields(pairs):
        return ("object", sorted(pairs, key=lambda pair: pair[0]))

    return repr(json.loads(text, parse_int=number, parse_float=number, object_pairs_hook=fields))


@given(st.lists(objects(VALUES), min_size=1, max_size=8), st.randoms(use_true_random=True), st.booleans())
def test_fingerprints_follow_content_whatever_the_batch_and_history(documents, random, rewritten):
    texts = [spell(document, random) for document in documents for _ in range(3)]
    random.shuffle(texts)
    parser = RowParser(Rules(ignore=["absent"] if rewritten else []), SEED)

    together = parser.parse(records_of(texts))[0].fingerprints

    contents = list(map(content, texts))
    assert len(set(contents)) == len(set(together)) == len(set(zip(contents, together, strict=True)))
    assert together == [rows_of([text]).fingerprints[0] for text in texts]
    assert together == parser.parse(records_of(texts[::-1]))[0].fingerprints[::-1]


def same(one, other, keys=None, **rules):
    first, second = rows_of([one, other], keys, **rules).fingerprints
    return first == second


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("18446744073709551616", "18446744073709551617"),
        ("0.1", "0.10000000000000001"),
        ("1e-400", "0"),
        ("1e400", "2e400"),
        ("1" * 5000, "1" * 4999 + "2"),
        ("1", '"1"'),
        ("1", "true"),
        ("[1,2]", "[2,1]"),
        ('{"a":null}', "{}"),
        ('{"a":1,"a":2}', '{"a":2}'),
        ('{"a":1,"a":2}', '{"a":2,"a":1}'),
        (r'{"a":1,"a":"\u003a"}', '{"a":":"}'),
        ('{"":0,"":0}', '{"":0}'),
        ('{"a":1,"a":1e9}', '{"a":1e9}'),
        (r'"\ud800"', r'"\ud801"'),
        (r'"\ud800"', r'"\\ud800"'),
    ],
    ids=lambda text: text[:24],
)
def test_values_that_a_lossy_parser_would_merge_stay_apart(one, other):
    assert not same(f'{{"v":{one}}}', f'{{"v":{other}}}')


def test_the_kafka_key_counts_unless_ignored():
    assert not same("{}", "{}", [b"a", b"b"])
    assert not same("{}", "{}", [b"", None])
    assert same("{}", "{}", [b"a", None], ignore=["kafka:key"])


def test_ignored_fields_may_differ_or_be_absent():
    assert same({"a": 1, "at": 1, "m": {"t": 1}}, {"a": 1, "m": {"t": 2}}, ignore=["at", "m.t"])
    assert not same({"m.t": 1, "m": {"t": 1}}, {"m.t": 1, "m": {"t": 2}}, ignore=["m.t"])


def test_strict_order_counts_order_and_nothing_else():
    assert same('{"a":1.0, "b":2}', '{"a":1,"b":2}', strict_order=True)
    assert not same('{"o":{"a":1,"b":2}}', '{"o":{"b":2,"a":1}}', strict_order=True)
    assert not same('{"a":1,"b":2,"a":3}', '{"a":1,"a":3,"b":2}', strict_order=True)


def test_bytes_are_compared_unparsed():
    assert same(b"\xff", b"\xff", opaque=True)
    assert not same("{}", "{ }", opaque=True)
    assert not same(b"ab", b"a", [b"c", b"bc"], opaque=True)


@pytest.mark.parametrize(("depth", "reason"), [(128, None), (129, "too_deep"), (255, "too_deep"), (99_999, "too_deep")])
def test_depth_is_limited(depth, reason):
    assert reason_for('{"a":' * depth + "1" + "}" * depth) == reason
    assert reason_for('{"a":' + "[" * (depth - 1) + "]" * (depth - 1) + "}") == reason
    assert reason_for({"a": "[" * depth}) is None


def test_depth_is_judged_alike_wherever_a_value_lies_in_its_batch():
    deepest, too_deep = ('{"a":' + "[" * depth + "]" * depth + "}" for depth in (127, 128))
    for padding in range(130):
        rows, rejected = parse([{"a": "x" * padding}, too_deep, {"a": [[]] * 40}, deepest, too_deep])
        assert (rows.offsets, rejected.reasons) == ([0, 2, 3], ["too_deep"] * 2)


@pytest.mark.parametrize(
    ("value", "reason"),
    [
        *[(value, "not_json") for value in [b"", b"{", b'{"a":NaN}', b'{"a":"\xff"}', b"{}{}", b'{"a":01}']],
        *[(value, "not_an_object") for value in [b"[]", b"1", b"null", b'"a"']],
        (b'{"a":1e99999999999999999999}', "too_large"),
    ],
)
def test_a_bad_value_is_rejected_and_its_neighbours_are_not(value, reason):
    rows, rejected = parse(['{"a":1}', value, '{"a":2}'])
    assert (rows.offsets, rejected.values, rejected.reasons) == ([0, 2], [value], [reason])


def test_loads_refuses_an_impossible_number_like_any_bad_json():
    with pytest.raises(ValueError, match="exponent"):
        loads(b"1e99999999999999999999")
