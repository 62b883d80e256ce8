"""The simulation can fail: it notices each of these breaches of the design within a few seeds."""

from itertools import count

import pytest

from stream_dedupe.errors import DamageError
from stream_dedupe.service import fence, upkeep
from stream_dedupe.service.deployment import Deployment
from stream_dedupe.service.transaction import Committer
from stream_dedupe.state.sweep import Slice, Sweep
from tests.simulation.log import MemoryWriter
from tests.simulation.run import simulate, under_faults
from tests.simulation.stories import STORIES


def store_before_commit(patch):
    async def commit(self, transaction, committed, commit=Committer.commit):
        self.follower.store.apply(transaction.changes, self.follower.bookmark.pack())
        return await commit(self, transaction, committed)

    patch(Committer, "commit", commit)


def no_fencing(patch):
    ids = count()
    patch(Deployment, "transactional_id", lambda self, shard: str(next(ids)))
    patch(MemoryWriter, "lose_markers", lambda self: None)


def lost_markers_left_alone(patch):
    async def left_open(log, writer, partitions, left_open=fence._left_open):
        return await left_open(log, writer, [at for at in partitions if "changelog" in at.topic])

    patch(fence, "_left_open", left_open)


def commit_that_ignores_aborts_elsewhere(patch):
    async def first_marker(self, partition, span):
        return True

    patch(MemoryWriter, "first_marker", first_marker)


def trim_before_the_sweep_ends(patch):
    def trims(self, trims=upkeep.Upkeep._trims):
        return trims(self) | {self._deployment.changelog(self._shard): self._follower.header.sweep.started_at}

    patch(upkeep.Upkeep, "_trims", trims)
    patch(upkeep.Upkeep, "has_trimmed", lambda self: True)


def sweep_that_skips_an_entry(patch):
    def advance(self, *arguments, advance=Sweep.advance):
        piece = advance(self, *arguments)
        return Slice(dict(list(piece.live.items())[1:]), piece.expired, piece.progress)

    patch(Sweep, "advance", advance)


def clock_that_ignores_backlogs(patch):
    patch(upkeep, "stream_time", lambda marks, ends: max((time_ms for _, time_ms in marks.values()), default=0))


@pytest.mark.parametrize(
    ("breach", "story", "finding"),
    [
        (store_before_commit, "exact", "were kept"),
        (no_fencing, "exact", "lost or repeated"),
        (lost_markers_left_alone, "exact", "lost or repeated"),
        (commit_that_ignores_aborts_elsewhere, "exact", "lost or repeated"),
        (trim_before_the_sweep_ends, "window", "was trimmed"),
        (sweep_that_skips_an_entry, "latest", "differs from its changelog|were kept"),
        (clock_that_ignores_backlogs, "window-2-shards", "were kept"),
    ],
)
def test_a_breach_is_noticed(monkeypatch, breach, story, finding):
    breach(monkeypatch.setattr)
    with pytest.raises((AssertionError, DamageError), match=finding):
        for seed in range(100):
            simulate(seed, under_faults(STORIES[story]))
