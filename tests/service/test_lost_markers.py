"""A transaction whose marker never reached a partition ends there as it did elsewhere, on a real broker."""

from contextlib import closing, contextmanager
from unittest.mock import patch

import pytest
from aiokafka.producer.transaction_manager import TransactionManager
from confluent_kafka import TopicPartition

from stream_dedupe.errors import DedupeError
from stream_dedupe.kafka.writer import KafkaWriter
from tests.support.broker import running_broker
from tests.support.in_process import catch_up, command, refusal
from tests.support.product import Record


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    """It takes records for a partition that the coordinator does not know of, and so writes no marker to."""
    properties = {"transaction.partition.verification.enable": "false"}
    with running_broker(tmp_path_factory.mktemp("kafka"), properties=properties) as broker:
        yield broker


@contextmanager
def losing_markers(p, places, last_steps):
    """From the first transaction with output on, these places get no marker. Each ends as the next step says."""
    steps, has_output = list(last_steps), []

    def add(manager, partition, add=TransactionManager.maybe_add_partition_to_txn):
        place = "changelog" if "changelog" in partition.topic else f"out{partition.partition}"
        if not (has_output and place in places):
            add(manager, partition)

    async def send(writer, batches, encoded=None, send=KafkaWriter.send):
        if has_output and steps == ["crash before the header"]:
            raise DedupeError("crashed")
        has_output.extend(partition for partition in batches if partition.topic == p.output)
        return await send(writer, batches, encoded)

    async def commit(writer, *offsets, commit=KafkaWriter.commit):
        if not has_output or steps.pop(0) == "commit":
            await commit(writer, *offsets)
        if not steps:
            raise DedupeError("crashed")
        if has_output:
            send_rows(p, range(100, 102))

    with (
        patch.object(TransactionManager, "maybe_add_partition_to_txn", add),
        patch.object(KafkaWriter, "send", send),
        patch.object(KafkaWriter, "commit", commit),
    ):
        yield


def send_rows(p, numbers):
    p.send(*(Record({"n": n}, partition=n % 2) for n in numbers))


@pytest.mark.parametrize("step", ["commit", "crash before the commit", "crash before the header"])
@pytest.mark.parametrize("places", ["changelog", "out0", "changelog out1", "changelog out0 out1"])
def test_a_lost_marker_neither_loses_nor_repeats(pipeline, caplog, places, step):
    p = pipeline(partitions=2)
    send_rows(p, range(4))
    catch_up(p.config)
    send_rows(p, range(8))
    with losing_markers(p, places.split(), [step]):
        assert refusal(p.config).endswith("crashed")

    send_rows(p, range(10))
    catch_up(p.config)
    p.broker.settle(p.output)
    assert sorted(row["n"] for row in p.values()) == list(range(10))
    assert "Kafka lost a marker" in caplog.text


@pytest.mark.parametrize("place", ["out0", "changelog"])
def test_a_commit_and_an_abort_that_kafka_has_merged_stop_the_pipeline(pipeline, place):
    p = pipeline(partitions=2)
    send_rows(p, range(4))
    with losing_markers(p, [place], ["commit", "crash before the commit"]):
        refusal(p.config)

    assert "neither a commit nor an abort" in refusal(p.config)
    command("reset", p.config, p.name, "--yes")
    catch_up(p.config)
    p.broker.settle(p.output)
    assert sorted(row["n"] for row in p.values()) == [0, 1, 2, 3, 100, 101]


def test_a_transaction_whose_other_markers_were_trimmed_is_not_guessed_at(pipeline):
    p = pipeline(partitions=2)
    send_rows(p, range(4))
    with losing_markers(p, ["changelog"], ["crash before the commit"]):
        refusal(p.config)
    p.broker.producer(**{"transactional.id": f"dedupe.{p.name}.1.0"}).init_transactions(30)
    ends = [TopicPartition(p.output, number, end) for number, end in enumerate(p.broker.ends(p.output))]
    for trim in p.broker.admin.delete_records(ends).values():
        trim.result()

    assert "neither a commit nor an abort" in refusal(p.config)


def test_every_start_puts_the_offsets_of_lag_tools_right(pipeline):
    p = pipeline(partitions=2)
    send_rows(p, range(4))
    # The second run leaves a header that the next start has no need to change.
    for _ in range(2):
        catch_up(p.config)
    with closing(p.broker.consumer(**{"group.id": f"dedupe.{p.name}"})) as consumer:
        consumer.commit(offsets=[TopicPartition(p.input, 0, 1)], asynchronous=False)
        catch_up(p.config)
        assert consumer.committed([TopicPartition(p.input, 0)], 30)[0].offset == 2
