"""The clients of one connection: started alike, called under a deadline, and discarded together."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from itertools import groupby
from operator import attrgetter
from typing import Any

from aiokafka import AIOKafkaProducer
from aiokafka.client import AIOKafkaClient
from aiokafka.errors import KafkaConnectionError, KafkaError

from stream_dedupe.config.kafka import KafkaSettings
from stream_dedupe.kafka.diagnosis import explain_unreachable
from stream_dedupe.kafka.failures import translate
from stream_dedupe.kafka.internals import Scope, denied_topics, network_client
from stream_dedupe.kafka.security import client_options
from stream_dedupe.records.position import Partition

REQUEST_TIMEOUT_S = 5
CALL_TIMEOUT_S = 20
"""aiokafka retries for ever, so each call needs a deadline of our own."""


class Session:
    def __init__(self, settings: KafkaSettings) -> None:
        self.settings = settings
        self.scope = Scope()
        self._producers: list[AIOKafkaProducer] = []

    @asynccontextmanager
    async def call(self, doing: str, timeout_s: float | None = CALL_TIMEOUT_S) -> AsyncIterator[None]:
        """Every use of a client goes in here."""
        try:
            with self.scope.entered():
                async with asyncio.timeout(timeout_s):
                    yield
        except (KafkaError, OSError) as error:
            denied = next(filter(None, map(denied_topics, self._producers)), None)
            raise translate(denied or error, doing) from error

    async def start(self, kind: Any, doing: str = "connect to Kafka", **options: Any) -> Any:
        """A running client of this aiokafka class."""
        defaults = {"request_timeout_ms": REQUEST_TIMEOUT_S * 1000, "retry_backoff_ms": 50}
        async with self.call(doing):
            client = self.scope.adopt(
                kind(bootstrap_servers=self.settings.servers, **client_options(self.settings) | defaults | options)
            )
            try:
                await (client.bootstrap() if kind is AIOKafkaClient else client.start())
            except KafkaConnectionError:
                raise await explain_unreachable(self.settings) from None
            if not network_client(client).cluster.brokers():
                raise await explain_unreachable(self.settings)
            if "transactional_id" in options:
                self._producers.append(client)
            return client


def by_topic(entries: Mapping[Partition, tuple[Any, ...]]) -> list[tuple[str, list[tuple[Any, ...]]]]:
    """The nesting that Kafka's requests use. A topic may come more than once, so that the order is kept."""
    runs = groupby(entries, attrgetter("topic"))
    return [(topic, [(partition.number, *entries[partition]) for partition in run]) for topic, run in runs]
