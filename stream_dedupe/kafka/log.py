"""What the rest of the product needs from Kafka. `cluster.py` provides it, and the tests have a copy in memory.

Every call has a deadline. It raises `UnavailableError` if a retry may help, and another `DedupeError` if none can.
"""

from collections.abc import Callable, Collection, Mapping
from contextlib import AbstractAsyncContextManager
from typing import NamedTuple, Protocol

from stream_dedupe.records.batch import Messages, Records
from stream_dedupe.records.position import Partition


class Span(NamedTuple):
    """The offsets that a partition holds: from `start` up to but not including `end`."""

    start: int
    end: int


class Topic(NamedTuple):
    name: str
    partitions: int
    settings: Mapping[str, str]


class Reader(Protocol):
    """Reads committed records from partitions that are assigned by hand."""

    positions: dict[Partition, int]
    """The next offset to read. It moves past transaction markers and aborted records too."""

    def assign(self, positions: Mapping[Partition, int]) -> None:
        """Read these partitions and no others, from these offsets."""

    def pause(self, partitions: Collection[Partition]) -> None:
        """Leave these partitions alone, and resume all others."""

    async def read(self, wait_s: float, max_bytes: int = 2**62) -> dict[Partition, Records]:
        """A bounded batch, or nothing after `wait_s`. A position that is out of range raises `UnavailableError`."""

    def lag(self, partition: Partition) -> int | None:
        """The settled offsets past the position as of the last fetch. None before the first."""


Notice = Callable[[], None] | None


class Writer(Protocol):
    """Writes transactions. After any error it must be discarded with its `Log`."""

    async def send(self, batches: Mapping[Partition, Messages], encoded: Notice = None) -> dict[Partition, int]:
        """Add to the open transaction, or begin one. Returns, once all is delivered, each partition's next offset.

        `encoded` is called as soon as `batches` is no longer needed.
        """

    async def commit(self, group: str | None = None, offsets: Mapping[Partition, int] | None = None) -> None:
        """Commit, with a group's offsets. If this raises, the transaction may have committed all the same."""

    async def left_open(self, partition: Partition, span: Span) -> Records:
        """The records here that earlier writers with this id sent, and that no marker has followed."""

    async def first_marker(self, partition: Partition, span: Span) -> bool | None:
        """Whether this id's first marker here is a commit. None if it has none."""

    async def end_left_open(self, partition: Partition, *, commit: bool) -> None:
        """Have a marker written, which decides what `left_open` found."""


class Log(Protocol):
    """One connection to the cluster. Its readers and writers end with it."""

    async def partition_counts(self, topics: Collection[str]) -> dict[str, int]:
        """Topics that do not exist are left out."""

    async def topic_settings(self, topic: str) -> dict[str, str]: ...

    async def create_topics(self, topics: Collection[Topic]) -> None:
        """Returns when they can be used. A topic that exists is left as it is."""

    async def grow_topic(self, topic: str, partitions: int) -> None: ...

    async def delete_topics(self, topics: Collection[str]) -> None: ...

    async def spans(self, partitions: Collection[Partition], *, settled: bool = False) -> dict[Partition, Span]:
        """Each end is the high watermark or, if `settled`, stops at the first open transaction."""

    async def offsets_at(self, partitions: Collection[Partition], time_ms: int) -> dict[Partition, int]:
        """The first offset stamped at or after this time, or else the end."""

    async def group_offsets(self, group: str) -> dict[Partition, int]: ...

    async def group_owners(self, group: str) -> dict[Partition, str]:
        """The client id of the member that each partition is assigned to."""

    async def trim(self, offsets: Mapping[Partition, int]) -> None:
        """Delete the records before these offsets."""

    async def append(self, batches: Mapping[Partition, Messages]) -> None:
        """Write outside any transaction. Returns once all is delivered."""

    async def reader(self, positions: Mapping[Partition, int]) -> Reader: ...

    async def writer(self, transactional_id: str) -> Writer:
        """Fences the last writer with this id, and settles its transaction."""


class Cluster(Protocol):
    def connect(self) -> AbstractAsyncContextManager[Log]:
        """On exit every client of this connection is discarded at once, even if its broker is down."""


def max_record_bytes(topic_settings: Mapping[str, str]) -> int:
    """The most that a record's key, value and headers may take. Framing, and data that zstd grows, need the rest."""
    limit = int(topic_settings.get("max.message.bytes", 2**20))
    return limit - limit // 200 - 300
