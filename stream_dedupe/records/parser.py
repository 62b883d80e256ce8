"""From records to rows: parse each value, and find its fingerprint, key and sort value. Reads no state."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import repeat
from typing import Any, Protocol

from xxhash import xxh3_128_digest

from stream_dedupe.errors import BadRecordError
from stream_dedupe.records import fields
from stream_dedupe.records.batch import Records, Rows, SetAside, all_but
from stream_dedupe.records.canonical import Canonicalizer, Parsed
from stream_dedupe.records.json import dumps, loads
from stream_dedupe.records.keys import Normalizer, row_keys, text_of
from stream_dedupe.records.nested_rows import unnest
from stream_dedupe.records.sort_values import BY_ARRIVAL, NULL, sort_value, usual_sort_values
from stream_dedupe.records.types import FieldType, Spelling, convert

CHUNK_BYTES = 128 * 1024
"""Values are parsed this much at a time, so that the documents fit in the core's own cache. Other machines on the same
host may leave little of the shared one."""
_CHUNK_RECORDS = 64
"""A chunk has a fixed cost too, which fewer records than this do not repay."""

Errors = dict[int, BadRecordError]


@dataclass(frozen=True)
class Rules:
    """The settings that say how to read one source's records."""

    key: Sequence[str] = ()
    sort_key: Sequence[str] = ()
    ignore: Sequence[str] = ()
    normalize: Mapping[str, Sequence[Normalizer]] = field(default_factory=dict)
    types: Mapping[str, FieldType] = field(default_factory=dict)
    delete_when: Mapping[str, Any] = field(default_factory=dict)
    rows_at: str | None = None
    spelling: Spelling = field(default_factory=Spelling)
    strict_order: bool = False
    passes_nulls: bool = False
    """A null value is no error. It is marked as a delete, and its row key is its Kafka key."""
    opaque: bool = False
    """Values are compared as bytes, and never parsed."""


class Parser(Protocol):
    def parse(self, records: Records) -> tuple[Rows, SetAside]:
        """The sound rows, in order, and the rejected records."""


class RowParser:
    """Parses JSON objects. A null value deletes where the key is the Kafka key, and is rejected elsewhere."""

    def __init__(self, rules: Rules, seed: int) -> None:
        self._rules = rules
        self._seed = seed
        self._canonicalizer = Canonicalizer(sort_fields=not rules.strict_order)
        self._ignored = [name for name in rules.ignore if fields.is_in_value(name)]
        self._value_types = {name: kind for name, kind in rules.types.items() if fields.is_in_value(name)}
        # With a key, normalizing is for the key alone: a change of case elsewhere is still a change.
        self._normalized = {} if rules.key else rules.normalize

    def parse(self, records: Records) -> tuple[Rows, SetAside]:
        rejected = SetAside()
        if self._rules.rows_at is not None:
            records = unnest(records, self._rules.rows_at, rejected)
        rows, errors = self.parse_in_place(records)
        return without_errors(rows, errors, records, rejected), rejected

    def parse_in_place(self, records: Records) -> tuple[Rows, Errors]:
        """A row for every record, and the errors by index. The columns of a row that has an error mean nothing."""
        rows, errors = Rows(*records.columns()[:6]), {}
        for chunk in records.cut(CHUNK_BYTES, _CHUNK_RECORDS):
            start = len(rows.fingerprints)
            errors.update({start + index: error for index, error in self._parse_chunk(chunk, rows).items()})
        if self._value_types:
            rows.values = rows.contents.copy()
        return rows, errors

    def _parse_chunk(self, records: Records, rows: Rows) -> Errors:
        """Append to the parsed columns of `rows`."""
        rules = self._rules
        nulls = [] if all(records.values) else [i for i, value in enumerate(records.values) if value is None]
        parsed = self._read(records.values, nulls)
        errors = parsed.errors
        for name, kind in self._value_types.items():
            _each(lambda document: apply_type(document, name, kind, rules.spelling), parsed.documents, errors)  # noqa: B023

        def column(name: str) -> list[Any]:
            values = fields.column(name, records, parsed.documents)
            if name in rules.types and name not in self._value_types:
                return _each(lambda value: convert(name, value, rules.types[name], rules.spelling), values, errors)
            return values

        if rules.key:
            rows.row_keys += self._keys({name: column(name) for name in rules.key}, errors)
        sort_values = self._sort_values({name: column(name) for name in rules.sort_key}, len(records), errors)
        deletes = self._deletes({name: column(name) for name in rules.delete_when}, len(records))
        for index in nulls:
            deletes[index] = True
            # A tombstone has no fields to sort by.
            if any(map(fields.is_in_value, rules.sort_key)):
                sort_values[index] = BY_ARRIVAL
            if rules.passes_nulls:
                errors.pop(index, None)
                if rules.key:
                    rows.row_keys[index - len(records)] = records.keys[index] or b""
            elif list(rules.key) != [fields.KAFKA_KEY]:
                errors[index] = BadRecordError("missing_key", 'a null value deletes only with key = ["kafka:key"]')
        rows.sort_values += sort_values
        rows.deletes += deletes
        rows.contents += self._contents(records, errors)
        rows.fingerprints += self._fingerprints(parsed, records.keys, nulls)
        return errors

    def _read(self, values: list[Any], nulls: list[int]) -> Parsed:
        if nulls:
            values = [b"{}" if value is None else value for value in values]
        if self._rules.opaque:
            return Parsed([{}] * len(values), [b"%d:%b" % (len(value), value) for value in values], {}, set())
        return self._canonicalizer.parse(values)

    def _keys(self, columns: dict[str, list[Any]], errors: Errors) -> list[Any]:
        keys = row_keys(columns, self._rules.normalize)
        if not all(keys):
            missing = BadRecordError("missing_key", f"the key ({', '.join(columns)}) is null or absent")
            errors.update({index: errors.get(index, missing) for index, key in enumerate(keys) if key is None})
        return keys

    def _sort_values(self, columns: dict[str, list[Any]], count: int, errors: Errors) -> list[bytes]:
        encoded = [self._sort_column(name, values, errors) for name, values in columns.items()]
        if len(encoded) == 1:
            return encoded[0]
        return list(map(b"".join, zip(*encoded))) if encoded else [BY_ARRIVAL] * count

    def _sort_column(self, name: str, values: list[Any], errors: Errors) -> list[bytes]:
        kind = self._rules.types.get(name)
        usual = None if kind == "text" else usual_sort_values(values)
        return usual or _each(lambda value: sort_value(name, value, kind, self._rules.spelling), values, errors, NULL)

    def _deletes(self, columns: dict[str, list[Any]], count: int) -> list[bool]:
        if not columns:
            return [False] * count
        marker = tuple(map(text_of, self._rules.delete_when.values()))
        return [texts == marker for texts in zip(*(map(text_of, values) for values in columns.values()))]

    def _contents(self, records: Records, errors: Errors) -> list[bytes | None]:
        """A file's rows have no original bytes to keep, so they take their declared types."""
        if not self._value_types:
            return records.values
        return [
            dumps(typed(loads(value), self._value_types, self._rules.spelling))
            if origin.file is not None and value is not None and index not in errors
            else value
            for index, (value, origin) in enumerate(zip(records.values, records.origins))
        ]

    def _fingerprints(self, parsed: Parsed, kafka_keys: list[bytes | None], nulls: list[int]) -> list[bytes]:
        forms = parsed.forms
        if self._ignored or self._value_types or self._normalized:
            for document in parsed.documents:
                self._reduce(document)
            forms = self._canonicalizer.rewrite(parsed)
        for index in nulls:
            forms[index] = b"null"
        # A form shows where it ends, so the key can follow it; another seed tells no key from an empty one.
        seed, keyless_seed = self._seed, self._seed ^ 1
        if fields.KAFKA_KEY in self._rules.ignore:
            return list(map(xxh3_128_digest, forms, repeat(keyless_seed)))
        return [
            xxh3_128_digest(form, keyless_seed) if key is None else xxh3_128_digest(form + key, seed)
            for form, key in zip(forms, kafka_keys)
        ]

    def _reduce(self, document: Any) -> None:
        """Leave in a document only what is compared."""
        for name in self._ignored:
            if place := fields.locate(document, name):
                del place[0][place[1]]
        for name, normalizers in self._normalized.items():
            if place := fields.locate(document, name):
                place[0][place[1]] = text_of(place[0][place[1]], normalizers)


def apply_type(document: Any, name: str, kind: FieldType, spelling: Spelling) -> None:
    if place := fields.locate(document, name):
        place[0][place[1]] = convert(name, place[0][place[1]], kind, spelling)


def typed(document: Any, types: Mapping[str, FieldType], spelling: Spelling) -> Any:
    """Give a document's fields their declared types, in place. Raises BadRecordError."""
    for name, kind in types.items():
        apply_type(document, name, kind, spelling)
    return document


def without_errors(rows: Rows, errors: Errors, originals: Records, rejected: SetAside) -> Rows:
    """The rows that have no error. The others go to `rejected`, as they stand in `originals`."""
    for index, error in sorted(errors.items()):
        rejected.put(originals, index, error.reason, error.detail)
    return rows.take(all_but(errors, len(rows))) if errors else rows


def _each(function: Callable[[Any], Any], values: list[Any], errors: Errors, instead: Any = None) -> list[Any]:
    """Map over a column, noting the first error of each row."""
    results = []
    for index, value in enumerate(values):
        try:
            results.append(function(value))
        except BadRecordError as error:
            errors.setdefault(index, error)
            results.append(instead)
    return results
