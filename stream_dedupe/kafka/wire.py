"""From the bytes of a fetch response to committed records."""

from collections import deque
from collections.abc import Iterator
from operator import attrgetter
from struct import Struct
from typing import Any

from aiokafka.errors import CorruptRecordException
from aiokafka.record.control_record import ABORT_MARKER, ControlRecord
from aiokafka.record.memory_records import MemoryRecords
from fastcrc import crc32

from stream_dedupe.records.batch import Records, batch_bytes

_PREFIX = Struct(">8xI5xI")
"""A batch starts with its offset, its length, a leader epoch, its format, and the CRC32C of all the rest."""
_UNCOUNTED_BYTES = 12
_KEY, _VALUE, _HEADERS, _TIMESTAMP, _OFFSET = map(attrgetter, ["key", "value", "headers", "timestamp", "offset"])


def whole_batches(data: bytes | None) -> deque[Any]:
    """aiokafka's batches, still compressed. A response may end with part of a batch, which is left out."""
    batches: deque[Any] = deque()
    data, end = data or b"", 0
    while end + _PREFIX.size <= len(data):
        length, checksum = _PREFIX.unpack_from(data, end)
        raw = data[end : (end := end + _UNCOUNTED_BYTES + length)]
        # One at a time, as aiokafka takes the format of the first batch for that of all.
        if (batch := MemoryRecords(raw).next_batch()) is None:
            break
        # aiokafka's own check is ten times slower, but it also knows the formats from before Kafka 0.11.
        if crc32.iscsi(memoryview(raw)[_PREFIX.size :]) != checksum and not batch.validate_crc():
            raise CorruptRecordException("a batch has a wrong checksum")
        batches.append(batch)
    return batches


def committed(batches: deque[Any], aborted: list[tuple[int, int]]) -> Iterator[tuple[list[Any], int]]:
    """Each batch's committed records, and the offset after it. `aborted` has producer ids and first offsets."""
    upcoming = sorted(aborted, key=lambda transaction: -transaction[1])
    aborting = set()
    while batches:
        # A batch keeps what it has decompressed, so each is let go of in turn.
        batch = batches.popleft()
        while upcoming and upcoming[-1][1] < batch.next_offset:
            aborting.add(upcoming.pop()[0])
        if batch.is_control_batch:
            if is_abort(batch):
                aborting.discard(batch.producer_id)
            yield [], batch.next_offset
        elif batch.is_transactional and batch.producer_id in aborting:
            yield [], batch.next_offset
        else:
            yield list(batch), batch.next_offset


def is_abort(control_batch: Any) -> bool:
    """Compaction may have left a marker's batch with no record in it."""
    return any(ControlRecord.parse(marker.key) == ABORT_MARKER for marker in control_batch)


def append_natives(records: Records, natives: list[Any]) -> int:
    """Returns the bytes that they count for."""
    keys, values, headers = list(map(_KEY, natives)), list(map(_VALUE, natives)), list(map(_HEADERS, natives))
    records.keys += keys
    records.values += values
    records.headers += headers if any(headers) else [()] * len(natives)
    records.timestamps += map(_TIMESTAMP, natives)
    records.offsets += map(_OFFSET, natives)
    return batch_bytes(values)
