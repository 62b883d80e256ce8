"""A batch's size settles where its commit is quick and its changes are few, which needs no broker."""

import pytest

from stream_dedupe.service.throttle import Throttle

MIB = 2**20


@pytest.mark.parametrize(
    ("link_mib_per_s", "changed_share", "settled_mib"),
    [(100, 0.1, 24), (100, 1.5, 3), (1, 0.1, 1.5)],
    ids=["plain records", "golden records", "a slow link"],
)
def test_batches_grow_as_far_as_is_safe(link_mib_per_s, changed_share, settled_mib):
    throttle = Throttle(24 * MIB)
    for _ in range(20):
        throttle.note(throttle.batch_bytes / MIB / link_mib_per_s, int(throttle.batch_bytes * changed_share))
    assert throttle.batch_bytes == settled_mib * MIB


@pytest.mark.parametrize(("commit_s", "changed_bytes"), [(3, 0), (0, 9 * MIB)])
def test_batches_shrink_again_but_never_to_nothing(commit_s, changed_bytes):
    throttle = Throttle(24 * MIB)
    for _ in range(20):
        throttle.note(0, 0)
    for _ in range(20):
        throttle.note(commit_s, changed_bytes)
    assert throttle.batch_bytes == 96 * 1024
