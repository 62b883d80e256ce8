"""Cutting a batch changes nothing but where its pieces end."""

from hypothesis import given
from hypothesis import strategies as st

from stream_dedupe.records.batch import Origin, Records


@given(st.lists(st.none() | st.binary(max_size=300), max_size=80), st.integers(1, 5000))
def test_the_pieces_of_a_batch_join_to_make_it_again(values, piece_bytes):
    records, joined = Records.of_rows(values, Origin()), Records()
    for piece in records.cut(piece_bytes):
        assert piece
        joined.extend(piece)
    assert joined == records


def test_pieces_are_of_about_the_size_asked_for():
    records = Records.of_rows([b"x" * 900] * 1000, Origin())
    assert [round(piece.size(), -4) for piece in records.cut(100_000)] == [100_000] * 9 + [90_000]


def test_pieces_are_larger_where_they_would_be_too_short():
    records = Records.of_rows([b"x" * 900] * 1000, Origin())
    assert list(map(len, records.cut(100_000, least_records=300))) == [334, 334, 332]
