"""The shard loop: read, decide, commit. One `Shard` is one attempt; after any error a new one starts from Kafka."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from msgspec.structs import replace

from stream_dedupe.errors import DedupeError
from stream_dedupe.kafka.log import Log
from stream_dedupe.records.batch import Records, Rows, SetAside
from stream_dedupe.records.position import Partition
from stream_dedupe.service.batch import Batch
from stream_dedupe.service.control import Started, publish
from stream_dedupe.service.deployment import Deployment
from stream_dedupe.service.files import FileIntake
from stream_dedupe.service.follower import Follower
from stream_dedupe.service.inbox import Marks
from stream_dedupe.service.intake import Intake
from stream_dedupe.service.outbox import Outbox
from stream_dedupe.service.shuffle import Shuffle
from stream_dedupe.service.start import take_over
from stream_dedupe.service.status import PipelineStatus
from stream_dedupe.service.throttle import Throttle
from stream_dedupe.service.transaction import Committer, Transaction
from stream_dedupe.service.upkeep import Upkeep, check_output_fits, grow_output
from stream_dedupe.state.store import Store
from stream_dedupe.state.sweep import Sweep
from stream_dedupe.strategies.base import Context, Decision, Strategy
from stream_dedupe.strategies.build import build_strategy
from stream_dedupe.strategies.view import Overlay, StateView


@dataclass(frozen=True)
class Pace:
    batch_bytes: int = 24 * 2**20
    """The most that is read for one transaction."""
    commit_interval_s: float = 0.01
    idle_wait_s: float = 0.5
    upkeep_interval_s: float = 1
    scan_once: bool = False
    sweep: Callable[[Strategy, int | None], Sweep] = Sweep
    wall_clock: Callable[[], float] = time.time


class Shard:
    def __init__(self, deployment: Deployment, number: int, store: Store, status: PipelineStatus, pace: Pace) -> None:
        self.stopping = False
        """Set this to have `run` return once the batch in hand is committed."""
        self._deployment = deployment
        self._pipeline = deployment.pipeline
        self._number = number
        self._store = store
        self._totals = status
        self._status = status.shards[number]
        self._pace = pace
        self._strategy = build_strategy(self._pipeline, deployment.generation.seed)
        self._sweep = pace.sweep(self._strategy, self._pipeline.window)
        self._follower = Follower(deployment, number, store)
        self._shuffle = Shuffle(deployment, number)
        self._throttle = Throttle(pace.batch_bytes)
        self._files: dict[str, FileIntake] = {}
        self._commit: asyncio.Task[None] | None = None
        self._time = asyncio.get_running_loop().time
        self._committed_at = self._marks_sent_at = float("-inf")
        self._marks_sent: dict[Partition, tuple[int, int]] = {}

    async def run(self, log: Log) -> None:
        """The caller must know that the shard is this worker's: starting it fences any other owner."""
        upkeep = None
        try:
            await self._start(log)
            upkeep = asyncio.create_task(self._upkeep.run(self._pace.upkeep_interval_s))
            while not self.stopping:
                await self._turn()
                if upkeep.done():
                    await self._settle()
                    upkeep.result()
            await self._settle()
        finally:
            for files in self._files.values():
                files.close()
            # The next attempt takes over the store, so no commit of this one may still be on its way there.
            tasks = [task for task in (upkeep, self._commit) if task is not None]
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    async def _start(self, log: Log) -> None:
        deployment, number = self._deployment, self._number
        writer, control, header = await take_over(log, deployment, number, self._follower, self._status.note_restored)
        await grow_output(log, deployment)

        self._outbox = await Outbox.open(log, self._pipeline)
        self._outbox.row_version = header.row_version
        self._limits = self._outbox.limits[self._pipeline.output]
        self._committer = Committer(deployment, number, log, writer, self._follower)
        self._upkeep = Upkeep(log, deployment, number, self._follower, self._shuffle)
        reader = await log.reader({})
        self._intake = Intake(
            self._pipeline, self._strategy, header.seed, reader, deployment.inbox(number), self._limits
        )
        self._intake.assign(header.positions)
        self._intake.replayed = header.replayed
        for name, source in self._pipeline.all_sources.items():
            if source.files and number == 0:
                cursor = header.files.get(name, b"")
                self._files[name] = FileIntake(self._pipeline, name, cursor, scan_once=self._pace.scan_once)

        # Even with nothing new: the group's offsets may have expired, or have missed a commit that `fence` repaired.
        transaction = Transaction(header, self._now_ms())
        if header.positions != self._follower.header.positions:
            # Owners must hear of a new partition before they get its rows, which may need one in the output too.
            self._send_marks(transaction)
        await self._commit_and_count(transaction)
        if not control.has_started(number):
            await publish(log, deployment.names, Started(deployment.generation.number, number))
        self._status.phase = "running"
        self._report()

    async def _turn(self) -> None:
        batch = Batch()
        await self._read_ahead(batch)
        upkeep_as_of = self._upkeep.as_of
        await self._settle()
        backlog = self._intake.has_backlog() or (self._pipeline.takes_loads and batch.concerns_loads())
        while job := self._strategy.step(self._context(backlog=backlog)):
            transaction = self._begin()
            transaction.include(job, self._outbox)
            self._launch(transaction)
            await self._settle()
            if self.stopping:
                return

        sweeping = self._sweep.is_due(self._begin().header, self._store)
        busy = sweeping or bool(batch.portion) or any(files.busy for files in self._files.values())
        if not busy and self._upkeep.has_trimmed():
            self._status.quiet_as_of = upkeep_as_of
        if not batch.positions:
            wait_s = 0 if sweeping or batch else self._pace.commit_interval_s if busy else self._pace.idle_wait_s
            await self._gather(batch, wait_s)

        check_output_fits(self._deployment, batch.marks, self._outbox.counts[self._pipeline.output])
        transaction = self._decide(batch)
        stop = None
        # Deciding has no effects, so the batch can be cut short of a bad record and decided again.
        while self._pipeline.on_reject == "stop" and transaction.rejected and batch.cut_before(transaction.rejected):
            stop = self._rejection(transaction)
            transaction = self._decide(batch)
        self._share_marks(transaction)
        if sweeping:
            self._sweep_a_slice(transaction)
        if batch or sweeping or transaction.batches:
            commit = self._launch(transaction)
            # The batch is freed whole before the next is read. If their objects shared memory pages, those would soon
            # be in no order, and each step would wait for the processor's cache: a fifth of all the time.
            await asyncio.wait([transaction.encoded, commit], return_when=asyncio.FIRST_COMPLETED)
        else:
            self._report()
        if stop:
            await self._settle()
            raise stop

    async def _read_ahead(self, batch: Batch) -> None:
        """Only reading and parsing overlap the last commit."""
        congested = self._shuffle.congested
        busy = [name for name, files in self._files.items() if files.busy]
        self._intake.hold_back(self._pipeline.all_sources if congested else busy)
        for name, files in self._files.items():
            if not congested and (portion := await files.advance(partial(self._settled_context, name))):
                batch.portion = name, portion
                await self._intake.parse(name, portion.records, batch, self._now_ms())
                return
        while batch.size < self._throttle.batch_bytes and (self._is_committing() or self._intake.has_backlog()):
            await self._gather(batch, 0.002)
            # Rows that are read after a signal must not be decided before it.
            if any(arrivals.signals for arrivals in batch.sources.values()):
                return

    async def _gather(self, batch: Batch, wait_s: float) -> None:
        await self._intake.gather(batch, wait_s, self._throttle.batch_bytes, self._now_ms())

    def _decide(self, batch: Batch) -> Transaction:
        transaction, strategy, outbox = self._begin(), self._strategy, self._outbox
        header = transaction.header
        transaction.note(positions=header.positions | batch.positions, replayed=max(header.replayed, batch.replayed))
        if self._pipeline.window:
            transaction.note(marks=batch.marks_after(header.marks, transaction.now_ms))

        def context(source: str = "") -> Context:
            return self._context(source, Overlay(self._store, transaction.changes))

        def handle(source: str, rows: Rows, signals: Records, rejected: SetAside) -> None:
            transaction.include(Decision(rejected=rejected), outbox)
            if rows:
                transaction.include(strategy.decide(rows, context(source)), outbox)
            if signals or rejected:
                transaction.include(strategy.notice(signals, rejected, context(source)), outbox)

        if batch.portion:
            source, portion = batch.portion
            transaction.include(portion.decision, outbox, rejects_are_rows=False)
            transaction.note(files=header.files | {source: portion.cursor})
        for source, arrivals in batch.sources.items():
            if arrivals.manifests:
                queued = self._files[source].accept(arrivals.manifests, context(source))
                transaction.include(queued, outbox, rejects_are_rows=False)
            own = self._shuffle.deal(arrivals.rows, transaction.batches, transaction.now_ms)
            self._shuffle.share_truncates(arrivals.signals, transaction.batches, transaction.now_ms)
            handle(source, own, arrivals.signals, arrivals.rejected)
        handle("", batch.forwarded.rows, batch.forwarded.signals, SetAside())
        for command in batch.commands:
            transaction.include(strategy.obey(command, context()), outbox)
        return transaction

    def _share_marks(self, transaction: Transaction) -> None:
        """Other shards may expire entries only when they know that no older copy is still on its way from here."""
        if self._pipeline.window and self._time() - self._marks_sent_at >= self._pace.upkeep_interval_s:
            self._send_marks(transaction)

    def _send_marks(self, transaction: Transaction) -> None:
        own = {partition: transaction.header.marks.get(partition, (0, 0)) for partition in self._intake.inputs}
        if own != self._marks_sent and self._pipeline.shard_by == "key":
            self._shuffle.broadcast(Marks(own), transaction.batches, transaction.now_ms)
            self._marks_sent, self._marks_sent_at = own, self._time()

    def _sweep_a_slice(self, transaction: Transaction) -> None:
        """The slice is of the store as it was before this transaction, whose own changes therefore come on top."""
        before = replace(self._follower.header, clock_ms=transaction.header.clock_ms)
        piece = self._sweep.advance(before, self._store, self._follower.bookmark.next_offset, len(transaction.changes))
        transaction.note(sweep=piece.progress)
        transaction.changes, transaction.relogged = piece.expired | transaction.changes, piece.live

    def _begin(self) -> Transaction:
        header = self._follower.header
        return Transaction(replace(header, clock_ms=max(header.clock_ms, self._upkeep.clock_ms)), self._now_ms())

    def _launch(self, transaction: Transaction) -> asyncio.Task[None]:
        if self._pipeline.on_reject == "stop" and transaction.rejected:
            raise self._rejection(transaction)
        self._committed_at = self._time()
        self._commit = asyncio.create_task(self._commit_and_count(transaction))
        return self._commit

    async def _commit_and_count(self, transaction: Transaction) -> None:
        began = self._time()
        next_offsets = await self._committer.commit(transaction, self._totals.count)
        self._throttle.note(self._time() - began, transaction.changed_bytes)
        self._shuffle.note_sent(transaction.batches, next_offsets)
        self._report()

    def _is_committing(self) -> bool:
        """Commits are spaced a little, so that a trickle of records does not cost a transaction each."""
        too_soon = self._time() < self._committed_at + self._pace.commit_interval_s
        return too_soon or (self._commit is not None and not self._commit.done())

    async def _settle(self) -> None:
        """Wait for the last commit to reach the store. Every read of state comes after this."""
        if self._commit is not None:
            await self._commit
            self._commit = None

    async def _settled_context(self, source: str) -> Context:
        await self._settle()
        return self._context(source)

    def _context(self, source: str = "", state: StateView | None = None, *, backlog: bool = False) -> Context:
        backlog = backlog or self._intake.has_backlog() or any(files.busy for files in self._files.values())
        return Context(state or self._store, self._now_ms(), source, backlog, self._limits.record_bytes)

    def _now_ms(self) -> int:
        return int(self._pace.wall_clock() * 1000)

    def _rejection(self, transaction: Transaction) -> DedupeError:
        rejected = transaction.rejected
        return DedupeError(
            f"{rejected.origins[0].describe(rejected.offsets[0])} was rejected as {rejected.reasons[0]}: "
            f'{rejected.details[0]}. Fix the cause, or remove on_reject = "stop" to set such records aside.'
        )

    def _report(self) -> None:
        status, positions = self._status, self._follower.header.positions
        status.positions = {partition: position.next_offset for partition, position in positions.items()}
        status.lag_records, status.lag_seconds = self._intake.lag(status.positions, self._now_ms())
        status.state_bytes = self._store.size_bytes()
