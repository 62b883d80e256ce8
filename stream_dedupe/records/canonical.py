"""The canonical form: the same bytes for equal JSON objects, and different bytes for different ones.

It is a line of compact UTF-8 JSON with fields sorted by name, the shortest escapes, and numbers spelled as
`canonical_number` does. A repeated field is written each time. Fingerprints of this form are stored, so changing it
means raising `VERSION`.
"""

from dataclasses import dataclass
from io import BytesIO
from itertools import accumulate, islice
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
_REFUSED = (ValueError, RecursionError, BadRecordError)


def _exact(text: str) -> Raw:
    """A JSON number in its canonical spelling. Most are in it already, or only need their last zeros cut."""
    if "e" not in text and "E" not in text:
        if text[-1] != "0":
            return Raw(text)
        if len(text) < MAX_PADDING and (short := text.rstrip("0").rstrip(".")) != "-0":
            return Raw(short)
    return _respelled(text)


def _respelled(text: str) -> Raw:
    return Raw(canonical_number(text) or "")


_decode_object = msgspec.json.Decoder(dict[str, Any], float_hook=_exact).decode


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
        self._decode: Any = msgspec.json.Decoder(Shaped).decode if sort_fields else _decode_object

    def parse(self, values: list[bytes]) -> Parsed:
        documents, doubtful = self._decode_all(values)
        try:
            written = self._encode_lines(documents)
        except RecursionError:
            written, doubtful = b"\n" * len(values), set(range(len(values)))
        forms = BytesIO(written).readlines()
        parsed = Parsed(documents, forms, {}, doubtful | _doubts(values, forms, written))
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
                    document = _decode_object(values[len(documents)])
                except _REFUSED:
                    document = {}
                    refused.add(len(documents))
                else:
                    self._learn(document)
                documents.append(document)
        return documents, refused

    def _learn(self, document: dict[str, Any]) -> None:
        kind = self._shape.learn(document)
        self._decode = _decode_object if kind is Any else msgspec.json.Decoder(kind, float_hook=_exact).decode


def _doubts(values: list[bytes], forms: list[bytes], written: bytes) -> set[int]:
    """The values that may repeat a field, nest too deeply, or spell out a number that needs an exponent."""
    characters = np.frombuffer(written, np.uint8)
    # Only a value with more than MAX_DEPTH brackets can be too deep. Setting bit 5 turns `[` into `{`.
    [crowded] = (_counts(characters | 0x20 == ord("{"), forms) > MAX_DEPTH).nonzero()
    doubts = {index for index in crowded.tolist() if _depth(forms[index]) > MAX_DEPTH}
    if _ZEROS in written:
        doubts.update(index for index, form in enumerate(forms) if _ZEROS in form)

    # A repeated field loses a colon when it is written again.
    if np.count_nonzero(characters == ord(":")) != np.count_nonzero(colons := _colons(b"".join(values))):
        doubts.update(np.flatnonzero(_counts(colons, values) != _counts(characters == ord(":"), forms)).tolist())
    return doubts


def _counts(marks: NDArray[np.bool_], texts: list[bytes]) -> NDArray[np.intp]:
    """How many of each text's characters are marked. `marks` covers the texts, joined."""
    bounds = np.fromiter(accumulate(map(len, texts), initial=0), np.int64, len(texts) + 1)
    before = marks.nonzero()[0].searchsorted(bounds)
    return before[1:] - before[:-1]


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
