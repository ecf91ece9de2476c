"""Times how long a device has been failing. Pure: the caller brings the time."""

import dataclasses

LASTING_SECONDS = 30.0
GAP_SECONDS = 15.0  # this long with no error and no failed read ends a streak


@dataclasses.dataclass(slots=True)
class Streak:
    message: str
    last: float
    last_uptime: float | None
    lasted: float = 0.0


class ErrorStreaks:
    def __init__(self) -> None:
        self._streaks: dict[str, Streak] = {}

    def error(self, device: str, message: str, now: float, uptime: float | None = None) -> bool:
        """Says whether a streak begins. `uptime` is the line's own time, for when many lines are read at once."""
        streak = self._streaks.get(device)
        step = now - streak.last if streak else 0.0
        if streak and uptime is not None and streak.last_uptime is not None:
            step = max(step, uptime - streak.last_uptime)
        if streak is None or step > GAP_SECONDS:
            self._streaks[device] = Streak(message, now, uptime)
            return True
        streak.lasted += max(0.0, step)
        streak.last, streak.last_uptime = max(now, streak.last), uptime
        return False

    def ongoing(self, now: float) -> dict[str, Streak]:
        """One that is over does not count, however long it was: the disk works now."""
        self._streaks = {name: e for name, e in self._streaks.items() if now - e.last <= GAP_SECONDS}
        return dict(self._streaks)
