"""Reading the bytes of a fetch response, which needs no broker."""

import struct
from zlib import crc32

import pytest
from aiokafka.errors import CorruptRecordException
from aiokafka.record.default_records import DefaultRecordBatchBuilder

from stream_dedupe.kafka.wire import committed, whole_batches


def batch_of(value):
    builder = DefaultRecordBatchBuilder(2, 0, False, -1, -1, -1, 1000)
    builder.append(0, 1, None, value, [])
    return bytes(builder.build())


def values_in(data):
    return [native.value for natives, _ in committed(whole_batches(data), []) for native in natives]


def test_part_of_a_batch_at_the_end_is_left_out():
    whole, last = batch_of(b"a") + batch_of(b"bb"), batch_of(b"ccc")
    for length in range(len(last)):
        assert values_in(whole + last[:length]) == [b"a", b"bb"]


def test_a_changed_byte_in_any_batch_is_noticed():
    size = len(batch_of(b"a"))
    for place in [*range(17, size), *range(size + 17, 2 * size)]:
        data = bytearray(batch_of(b"a") + batch_of(b"b"))
        data[place] ^= 1
        with pytest.raises(CorruptRecordException):
            whole_batches(bytes(data))


def test_a_message_from_before_kafka_0_11_is_read():
    body = struct.pack(">bbqii", 1, 0, 1, -1, 3) + b"old"
    message = struct.pack(">qiI", 0, 4 + len(body), crc32(body)) + body
    assert values_in(message + batch_of(b"new")) == [b"old", b"new"]
