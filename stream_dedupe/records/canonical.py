"""The canonical form: the same bytes for equal JSON objects, and different bytes for different ones.

It is a line of compact UTF-8 JSON with fields sorted by name, the shortest escapes, and numbers spelled as
`canonical_number` does. A repeated field is written each time. Fingerprints of this form are stored, so changing it
means raising `VERSION`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from io import BytesIO
from itertools import accumulate, islice
from operator import sub
from typing import Any

import msgspec
import numpy as np
from msgspec import Raw
from numpy.typing import NDArray

from stream_dedupe.errors import BadRecordError
from stream_dedupe.records.json import read_slowly, write_slowly
from stream_dedupe.records.numbers import MAX_PADDING, canonical_number
from stream_dedupe.records.shapes import Shape, Shaped

VERSION = 1
MAX_DEPTH = 128

_ZEROS = b"0" * (MAX_PADDING + 1)
_SHORTEST_FIELD = len('"":0,')
_REFUSED = (ValueError, RecursionError, BadRecordError)


def _respelled(text: str) -> Raw:
    return Raw(canonical_number(text) or "")


@dataclass(slots=True)
class Parsed:
    """Documents and their canonical forms. A value that is refused stands as an empty object, with its error."""

    documents: list[Any]
    forms: list[bytes]
    errors: dict[int, BadRecordError]
    unusual: set[int]
    """Documents that msgspec cannot write faithfully."""


class Canonicalizer:
    """Parses JSON objects a few hundred at a time. Numbers other than small integers become `msgspec.Raw`."""

    def __init__(self, *, sort_fields: bool = True) -> None:
        self._sort = sort_fields
        self._encode_lines = msgspec.json.Encoder(order="deterministic" if sort_fields else None).encode_lines
        self._shape = Shape()
        self._decode_object = self._decoder(dict[str, Any])
        self._decode = self._decoder(Shaped) if sort_fields else self._decode_object
        self._may_have_grown = False

    def parse(self, values: list[bytes]) -> Parsed:
        self._may_have_grown = False
        documents, doubtful = self._decode_all(values)
        try:
            written = self._encode_lines(documents)
        except RecursionError:
            written, doubtful = b"\n" * len(values), set(range(len(values)))
        forms = BytesIO(written).readlines()
        doubtful |= _outsized(forms, written)
        # Only a number can get longer, so where none did, a field that was dropped shows in the length.
        if self._may_have_grown or _most_lost_bytes(values, forms) >= _SHORTEST_FIELD:
            doubtful |= _may_repeat_a_field(values, forms, written)
        parsed = Parsed(documents, forms, {}, doubtful)
        for index in parsed.unusual:
            try:
                documents[index] = _read_carefully(values[index])
            except BadRecordError as error:
                documents[index], parsed.errors[index] = {}, error
            forms[index] = self._write_unusual(documents[index])
        return parsed

    def rewrite(self, parsed: Parsed) -> list[bytes]:
        """The canonical forms of documents that were edited after parsing."""
        usual: list[Any] = [{} if index in parsed.unusual else one for index, one in enumerate(parsed.documents)]
        forms = BytesIO(self._encode_lines(usual)).readlines()
        for index in parsed.unusual:
            forms[index] = self._write_unusual(parsed.documents[index])
        return forms

    def _write_unusual(self, document: Any) -> bytes:
        return write_slowly(document, sort=self._sort) + b"\n"

    def _decode_all(self, values: list[bytes]) -> tuple[list[Any], set[int]]:
        documents: list[Any] = []
        refused = set()
        while len(documents) < len(values):
            try:
                # `extend` keeps what it took before an error, so one odd value costs its neighbours nothing.
                documents.extend(map(self._decode, islice(values, len(documents), None)))
            except _REFUSED:
                try:
                    document = self._decode_object(values[len(documents)])
                except _REFUSED:
                    document = {}
                    refused.add(len(documents))
                else:
                    self._learn(document)
                documents.append(document)
        return documents, refused

    def _learn(self, document: dict[str, Any]) -> None:
        kind = self._shape.learn(document)
        self._decode = self._decode_object if kind is Any else self._decoder(kind)

    def _decoder(self, kind: Any) -> Callable[[bytes], Any]:
        return msgspec.json.Decoder(kind, float_hook=self._exact).decode

    def _exact(self, text: str) -> Raw:
        """A JSON number in its canonical spelling. Most are in it already, or only need their last zeros cut."""
        if "e" not in text and "E" not in text:
            if text[-1] != "0":
                return Raw(text)
            if len(text) < MAX_PADDING and (short := text.rstrip("0").rstrip(".")) != "-0":
                return Raw(short)
        self._may_have_grown = True
        return _respelled(text)


def _outsized(forms: list[bytes], written: bytes) -> set[int]:
    """The forms that nest too deeply, or may spell out a number that needs an exponent."""
    doubts = {index for index in _crowded(forms, written) if _depth(forms[index]) > MAX_DEPTH}
    if _ZEROS in written:
        doubts.update(index for index, form in enumerate(forms) if _ZEROS in form)
    return doubts


def _crowded(forms: list[bytes], written: bytes) -> list[int]:
    """The forms that have enough opening brackets to be too deep, and perhaps a few more.

    Brackets are counted in blocks of 64 characters, so the end of a form counts for the next. That hides nothing: more
    than MAX_DEPTH closing brackets follow those that make a form too deep.
    """
    characters = np.frombuffer(written, np.uint8, len(written) // 64 * 64)
    # Setting bit 5 turns `[` into `{`.
    blocks = np.packbits(characters | 0x20 == ord("{")).view(np.uint64)
    before = np.concatenate([[0], np.bitwise_count(blocks)]).cumsum()[_bounds(forms) // 64]
    crowded: list[int] = (before[1:] - before[:-1] > MAX_DEPTH).nonzero()[0].tolist()
    return crowded


def _most_lost_bytes(values: list[bytes], forms: list[bytes]) -> int:
    """A form's line end is not counted."""
    return max(map(sub, map(len, values), map(len, forms)), default=0) + 1


def _may_repeat_a_field(values: list[bytes], forms: list[bytes], written: bytes) -> set[int]:
    """A repeated field loses a colon when it is written again."""
    read, kept = _colons(b"".join(values)), np.frombuffer(written, np.uint8) == ord(":")
    if np.count_nonzero(read) == np.count_nonzero(kept):
        return set()
    return set(np.flatnonzero(_counts(read, values) != _counts(kept, forms)).tolist())


def _counts(marks: NDArray[np.bool_], texts: list[bytes]) -> NDArray[np.intp]:
    """How many of each text's characters are marked. `marks` covers the texts, joined."""
    return np.diff(marks.nonzero()[0].searchsorted(_bounds(texts)))


def _bounds(texts: list[bytes]) -> NDArray[np.int64]:
    """Where each text starts when they are joined, and where the last ends."""
    return np.fromiter(accumulate(map(len, texts), initial=0), np.int64, len(texts) + 1)


def _colons(text: bytes) -> NDArray[np.bool_]:
    """Marks escaped colons too, since one would hide the loss of another. Never too few."""
    characters = np.frombuffer(text, np.uint8)
    marks: NDArray[np.bool_] = characters == ord(":")
    if b"\\" in text:
        starts = np.flatnonzero(characters[:-5] == ord("\\"))
        for distance, character in enumerate(b"u003a", 1):
            starts = starts[characters[starts + distance] | 0x20 == character]
        marks[starts] = True
    return marks


def _depth(value: bytes) -> int:
    characters = np.frombuffer(value.replace(b"\\\\", b"").replace(b'\\"', b""), np.uint8)
    folded = characters | 0x20
    marks = folded[np.flatnonzero((characters == ord('"')) | (folded == ord("{")) | (folded == ord("}")))]
    outside_strings = marks[(marks != ord('"')) & ((marks == ord('"')).cumsum() % 2 == 0)]
    return int(np.where(outside_strings == ord("{"), 1, -1).cumsum().max(initial=0))


def _read_carefully(value: bytes) -> dict[str, Any]:
    if _depth(value) > MAX_DEPTH:
        raise BadRecordError("too_deep", f"the value nests more than {MAX_DEPTH} levels deep")
    try:
        document = read_slowly(value, _respelled)
    except ValueError as error:
        raise BadRecordError("not_json", f"the value is not JSON in UTF-8: {error}") from None
    if not isinstance(document, dict):
        raise BadRecordError("not_an_object", "the value is JSON, but not an object")
    return document
