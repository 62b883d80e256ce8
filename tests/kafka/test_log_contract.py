"""What the service relies on in `kafka/log.py` holds on a real broker, and on the simulation's copy in memory."""

import asyncio
import time
import uuid
from random import Random

import pytest

from stream_dedupe.config.kafka import KafkaSettings
from stream_dedupe.errors import UnavailableError
from stream_dedupe.kafka.cluster import KafkaCluster
from stream_dedupe.kafka.gaps import find_gaps
from stream_dedupe.kafka.log import Span, Topic
from stream_dedupe.kafka.scan import read_spans
from stream_dedupe.records.batch import Messages, Origin
from stream_dedupe.records.position import Partition, Position
from tests.simulation.log import Broker, MemoryCluster

NOW_MS = int(time.time() * 1000)


@pytest.fixture(params=["memory", "kafka"])
def cluster(request):
    if request.param == "memory":
        return MemoryCluster(Broker(marker_delay=lambda: 0.01))
    return KafkaCluster(KafkaSettings(bootstrap_servers=request.getfixturevalue("broker").address))


@pytest.fixture
async def log(cluster):
    async with cluster.connect() as log:
        yield log


@pytest.fixture
async def topic(log):
    """It has two partitions. Tests also use its name for their group and transactional id."""
    name = f"contract-{uuid.uuid4().hex[:10]}"
    await log.create_topics([Topic(name, 2, {"retention.ms": "-1"})])
    return name


@pytest.fixture
def first(topic):
    return Partition(topic, 0)


def messages(letters):
    batch = Messages()
    for number, letter in enumerate(letters):
        batch.add(None, letter.encode(), NOW_MS + number)
    return batch


async def span(log, partition, **options):
    return (await log.spans([partition], **options))[partition]


async def committed(log, partition):
    """Waits for every transaction on the partition to end."""
    found = [records async for _, records in read_spans(log, await log.spans([partition]))]
    return "".join(value.decode() for records in found for value in records.values)


async def read_until(reader, partition, offset):
    values = []
    async with asyncio.timeout(30):
        while reader.positions[partition] < offset:
            values += [value for records in (await reader.read(0.1)).values() for value in records.values]
    return values


async def test_topics_are_created_once_grown_and_deleted(log, topic):
    await log.create_topics([Topic(topic, 5, {"retention.ms": "1000"})])
    assert await log.partition_counts([topic, f"{topic}-absent"]) == {topic: 2}
    assert (await log.topic_settings(topic))["retention.ms"] == "-1"
    for _ in range(2):
        await log.grow_topic(topic, 3)
    assert await span(log, Partition(topic, 2)) == Span(0, 0)
    await log.delete_topics([topic, f"{topic}-absent"])
    assert await log.partition_counts([topic]) == {}


async def test_records_come_back_as_they_were_sent(log, first):
    sent = Messages([b"k", None], [None, b"v"], [(("h", b"1"), ("h", None)), ()], [NOW_MS, NOW_MS - 5])
    await log.append({first: sent})
    [records] = [records async for _, records in read_spans(log, {first: Span(0, 2)})]
    assert Messages(records.keys, records.values, list(map(tuple, records.headers)), records.timestamps) == sent
    assert (records.offsets, records.origins) == ([0, 1], [Origin(*first)] * 2)


async def test_looking_for_gaps_in_a_topic_that_has_gone_is_worth_a_retry(log):
    with pytest.raises(UnavailableError, match="gone has just been deleted"):
        await find_gaps(log, {Partition("gone", 0): Position(3)})


async def test_a_writer_says_when_it_no_longer_needs_the_batches(log, topic, first):
    writer, batches = await log.writer(topic), {first: messages("abc")}
    assert await writer.send(batches, batches.clear) == {first: 3}
    assert batches == {}
    await writer.commit()
    assert await read_until(await log.reader({first: 0}), first, 3) == [b"a", b"b", b"c"]


async def test_an_open_transaction_hides_itself_and_all_after_it(log, topic, first):
    await log.append({first: messages("a")})
    writer = await log.writer(topic)
    assert await writer.send({first: messages("bc")}) == {first: 3}
    await log.append({first: messages("d")})
    assert (await span(log, first), await span(log, first, settled=True)) == (Span(0, 4), Span(0, 1))
    reader = await log.reader({first: 0})
    assert reader.lag(first) is None
    assert await read_until(reader, first, 1) == [b"a"]
    assert (await reader.read(0.1), reader.lag(first)) == ({}, 0)

    await writer.commit()
    assert await read_until(reader, first, 5) == [b"b", b"c", b"d"]
    assert await span(log, first, settled=True) == Span(0, 5)


async def test_each_transaction_leaves_a_marker_in_each_partition(log, topic, first):
    writer, second = await log.writer(topic), Partition(topic, 1)
    for expected in [{first: 2, second: 1}, {first: 5, second: 3}]:
        assert await writer.send({first: messages("ab"), second: messages("c")}) == expected
        await writer.commit()
    assert (await committed(log, first), await committed(log, second)) == ("abab", "cc")


@pytest.mark.parametrize("tries", ["send", "commit"])
async def test_a_new_writer_aborts_and_fences_the_last(cluster, log, topic, first, tries):
    async with cluster.connect() as other:
        zombie = await other.writer(topic)
        await zombie.send({first: messages("a")})
        await zombie.commit(topic, {first: 1})
        await zombie.send({first: messages("x")})
        writer = await log.writer(topic)
        assert await span(log, first, settled=True) == await span(log, first) == Span(0, 4)
        with pytest.raises(UnavailableError):
            await (zombie.send({first: messages("y")}) if tries == "send" else zombie.commit(topic, {first: 9}))
    assert await log.group_offsets(topic) == {first: 1}
    await writer.send({first: messages("b")})
    await writer.commit()
    assert await committed(log, first) == "ab"


async def test_a_writer_tells_how_the_transactions_of_its_id_ended(log, topic, first):
    stranger, last = await log.writer(f"{topic}-other"), await log.writer(topic)
    await stranger.send({first: messages("s")})
    await last.send({first: messages("a")})
    await last.commit()
    await last.send({first: messages("x")})
    writer = await log.writer(topic)
    assert [await writer.first_marker(first, Span(start, 5)) for start in (0, 2, 3, 5)] == [True, True, False, None]
    assert not await writer.left_open(first, Span(0, 5))

    await writer.end_left_open(first, commit=False)
    await stranger.commit()
    assert await read_until(await log.reader({first: 0}), first, 7) == [b"s", b"a"]
    assert await writer.first_marker(first, Span(5, 7)) is False


async def test_an_idle_writer_is_fenced_too(cluster, log, topic, first):
    async with cluster.connect() as other:
        zombie = await other.writer(topic)
        await log.writer(topic)
        with pytest.raises(UnavailableError):
            await zombie.send({first: messages("x")})
    assert await span(log, first) == Span(0, 0)


async def test_a_discarded_connection_commits_nothing(cluster, log, topic, first):
    async with cluster.connect() as other:
        await (await other.writer(topic)).send({first: messages("x")})
    assert await span(log, first, settled=True) == Span(0, 0)
    await log.writer(topic)
    assert await committed(log, first) == ""


async def test_trimming_only_moves_forward_and_fails_a_reader_left_behind(log, first):
    await log.append({first: messages("abcd")})
    for offset in (3, 1):
        await log.trim({first: offset})
    assert (await span(log, first), await committed(log, first)) == (Span(3, 4), "d")
    for offset in (2, 5):
        with pytest.raises(UnavailableError):
            await read_until(await log.reader({first: offset}), first, 6)


async def test_a_paused_partition_is_left_alone(log, topic, first):
    second = Partition(topic, 1)
    await log.append({first: messages("a"), second: messages("b")})
    reader = await log.reader({first: 0, second: 0})
    reader.pause([first])
    assert (await read_until(reader, second, 1), reader.positions[first]) == ([b"b"], 0)
    reader.pause([])
    assert await read_until(reader, first, 1) == [b"a"]
    reader.assign({second: 0})
    assert (await read_until(reader, second, 1), reader.positions) == ([b"b"], {second: 1})


async def test_fetching_ahead_repeats_and_skips_nothing_whatever_is_paused_or_moved(log, topic):
    random, partitions = Random(1), [Partition(topic, number) for number in range(2)]
    sent = {partition: [] for partition in partitions}
    for _ in range(30):
        batches = {partition: Messages() for partition in partitions}
        for partition, batch in batches.items():
            for _ in range(10):
                batch.add(None, random.randbytes(20_000), NOW_MS)
            sent[partition] += batch.values
        await log.append(batches)

    positions = dict.fromkeys(partitions, 0)
    reader = await log.reader(positions)
    while min(positions.values()) < 300:
        reader.pause(random.sample(partitions, 1) if random.random() < 0.3 else [])
        if random.random() < 0.1:
            moved = random.choice(partitions)
            positions[moved] = max(0, positions[moved] - random.randrange(15))
            reader.assign(positions)
        for partition, records in (await reader.read(0.01, 100_000)).items():
            start, positions[partition] = positions[partition], positions[partition] + len(records)
            assert records.offsets == list(range(start, positions[partition]))
            assert records.values == sent[partition][start : positions[partition]]
        assert reader.positions == positions


async def test_a_backlog_beside_an_idle_partition_does_not_starve_another_topic(broker):
    cluster = KafkaCluster(KafkaSettings(bootstrap_servers=broker.address), read_bytes=2**20)
    async with cluster.connect() as log:
        busy, other = (Partition(f"contract-{uuid.uuid4().hex[:10]}", 1) for _ in range(2))
        await log.create_topics([Topic(partition.topic, 2, {}) for partition in (busy, other)])
        for partition in [other] + [busy] * 10:
            await log.append({partition: Messages([None], [Random(1).randbytes(700_000)], [()], [NOW_MS])})

        reader = await log.reader({Partition(busy.topic, 0): 0, busy: 0, other: 0})
        await read_until(reader, other, 1)
        assert reader.positions[busy] <= 2


async def test_a_time_leads_to_its_first_record_or_to_the_end(log, first):
    await log.append({first: messages("abc")})
    assert [(await log.offsets_at([first], NOW_MS + ms))[first] for ms in (-1, 1, 9)] == [0, 1, 3]


async def test_a_trimmed_or_recreated_topic_is_a_gap(log, topic, first):
    await log.append({first: messages("ab")})
    [records] = [records async for _, records in read_spans(log, {first: Span(0, 2)})]
    positions = {first: Position(0).after(records, 2)}
    assert await find_gaps(log, positions) == []

    await log.delete_topics([topic])
    await log.create_topics([Topic(topic, 1, {})])
    await log.append({first: messages("axyz")})
    assert [gap.recreated for gap in await find_gaps(log, positions)] == [True]
    await log.trim({first: 3})
    assert [gap.recreated for gap in await find_gaps(log, positions)] == [False]
