"""The state of the pause sources, such as pedals, which report only their changes."""

from surgical_task_ros.core.samples import Pause


class PauseTracker:
    """Applies each change at its stamp, so that the arrival order of the inputs has no effect."""

    def __init__(self) -> None:
        self.active_sources: set[str] = set()  # After the last change that was added.
        self._applied_sources: set[str] = set()  # At the last tick.
        self._pending: list[tuple[int, frozenset[str]]] = []

    def add(self, pause: Pause, stamp_ns: int) -> None:
        """Queue `pause` for the ticks from `stamp_ns` on."""
        if pause.is_active != (pause.source in self.active_sources):
            self.active_sources ^= {pause.source}
            self._pending.append((stamp_ns, frozenset([pause.source])))

    def advance(self, stamp_ns: float) -> bool:
        """Apply the changes up to `stamp_ns`, and return whether any source is then active."""
        if self._pending:
            for change_ns, toggled_sources in self._pending:
                if change_ns <= stamp_ns:
                    self._applied_sources ^= toggled_sources
            self._pending = [change for change in self._pending if change[0] > stamp_ns]
        return bool(self._applied_sources)
