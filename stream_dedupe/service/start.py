"""The one way to start a shard: fence the last owner, restore, and check that the input goes on from there."""

from collections.abc import Callable
from typing import NamedTuple

from msgspec.structs import replace

from stream_dedupe.errors import DamageError, DedupeError, UnavailableError
from stream_dedupe.kafka.log import Log, Span, Writer
from stream_dedupe.service.control import Control
from stream_dedupe.service.deployment import Deployment
from stream_dedupe.service.fence import fence
from stream_dedupe.service.follower import Follower
from stream_dedupe.service.positions import resume_positions
from stream_dedupe.state.changelog import Header


class Start(NamedTuple):
    writer: Writer
    control: Control
    header: Header
    """Where to go on from. It must be committed first."""


async def take_over(
    log: Log, deployment: Deployment, shard: int, follower: Follower, report: Callable[[int, int], None]
) -> Start:
    """Fences any other owner of the shard. `report` hears how the restore is going."""
    # The writer comes first: once the last owner's transaction is settled, the changelog's end is final.
    writer = await fence(log, deployment, shard)
    control = await deployment.read_control(log)
    span = await follower.catch_up(log, control, report)
    if follower.header.sealed:
        raise DedupeError("A `reset` or `reshard` has sealed this pipeline. Let it finish, or run it again.")
    header = _whole_header(follower, span, control, deployment.pipeline.name)
    try:
        positions = await resume_positions(log, deployment, shard, header.positions, control)
    except DamageError:
        # To a worker that was frozen on its way here, what a later owner has handled and trimmed looks lost.
        changelog = deployment.changelog(shard)
        if (await log.spans([changelog]))[changelog].end != span.end:
            raise UnavailableError("Another worker has taken the shard over.") from None
        raise
    marks = header.marks
    if deployment.pipeline.window:
        # A waived gap may have moved a position back, so each mark starts again from its position.
        inputs = [partition for partition in positions if partition != deployment.inbox(shard)]
        marks = marks | {at: (positions[at].next_offset, marks.get(at, (0, 0))[1]) for at in inputs}
    return Start(writer, control, replace(header, positions=positions, marks=marks, written={}))


def _whole_header(follower: Follower, span: Span, control: Control, name: str) -> Header:
    """The restored header, provided that the changelog holds all the state or `skip-gap` allowed less."""
    header, hole = follower.header, follower.hole(span)
    if hole is None:
        return header
    if not control.waives(hole):
        raise DamageError(
            f"The changelog {hole.partition} was trimmed to offset {span.start}, but is needed from "
            f"{hole.position.next_offset}. Run `stream-dedupe skip-gap CONFIG {name}` to go on "
            "with the state that is left, which is whole only on a worker that still has its state folder."
        )
    # Asking for a purge has the sweep log all that is left.
    sweep = replace(header.sweep, complete_from=span.start, cursor=None)
    return replace(header, sweep=sweep, purges=header.purges + 1)
