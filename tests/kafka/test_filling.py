"""Filling Kafka's batches, which needs no broker."""

from types import SimpleNamespace

from aiokafka.record.memory_records import MemoryRecords
from hypothesis import given
from hypothesis import strategies as st

from stream_dedupe.kafka.internals import fill_batches
from stream_dedupe.records.batch import Messages

PRODUCER = SimpleNamespace(_txn_manager=SimpleNamespace(transactional_id=None))
DATA = st.none() | st.binary(max_size=200)
HEADERS = st.lists(st.tuples(st.just("name"), DATA), max_size=2)


@given(st.lists(st.tuples(DATA, DATA, st.integers(0, 2**40), HEADERS), max_size=30), st.integers(1, 1000))
def test_the_batches_hold_every_record_once_and_in_order(records, batch_bytes):
    messages, found = Messages(), []
    for record in records:
        messages.add(*record)
    for batch in fill_batches(PRODUCER, messages, batch_bytes):
        read = list(MemoryRecords(bytes(batch._build())).next_batch())
        assert [record.offset for record in read] == list(range(batch.record_count()))
        found += [(record.key, record.value, record.timestamp, list(record.headers)) for record in read]
    assert found == records


def test_many_small_batches_take_one_pass_over_the_columns():
    steps = []

    class Watched(list):
        def __iter__(self):
            for item in super().__iter__():
                steps.append(item)
                yield item

    messages = Messages(*(Watched([item] * 1000) for item in (b"key", b"x" * 100, (), 1)))
    assert len(list(fill_batches(PRODUCER, messages, 500))) > 200
    assert len(steps) <= 5 * 1000
