"""How much a shard reads for one transaction."""

_SLOW_COMMIT_S = 2.5
_MOST_CHANGED_BYTES = 8 * 2**20
"""Golden records take some twenty times this in memory while they are decided."""
_FLOOR = 256


class Throttle:
    """Batches start small and double, but halve after a commit that was slow or changed much of the state.

    Large batches are the efficient ones. But on a slow link, or with a strategy that writes many times what it reads,
    one could miss its deadline at every attempt.
    """

    def __init__(self, most_bytes: int) -> None:
        self._least_bytes = max(1, most_bytes // _FLOOR)
        self._most_bytes = most_bytes
        self.batch_bytes = self._least_bytes

    def note(self, commit_s: float, changed_bytes: int) -> None:
        if commit_s > _SLOW_COMMIT_S or changed_bytes > _MOST_CHANGED_BYTES:
            self.batch_bytes = max(self._least_bytes, self.batch_bytes // 2)
        elif commit_s < _SLOW_COMMIT_S / 2 and changed_bytes < _MOST_CHANGED_BYTES / 2:
            self.batch_bytes = min(self._most_bytes, self.batch_bytes * 2)
