"""Times how long a device has been failing. Pure: the caller brings the time."""

import dataclasses

LASTING_SECONDS = 30.0
GAP_SECONDS = 15.0  # this long with no error and no failed read ends an episode


@dataclasses.dataclass(slots=True)
class Episode:
    message: str
    last: float
    last_uptime: float | None
    lasted: float = 0.0


class Episodes:
    def __init__(self) -> None:
        self._episodes: dict[str, Episode] = {}

    def error(self, device: str, message: str, now: float, uptime: float | None = None) -> bool:
        """Says whether an episode begins. `uptime` is the line's own time, for when many lines are read at once."""
        episode = self._episodes.get(device)
        step = now - episode.last if episode else 0.0
        if episode and uptime is not None and episode.last_uptime is not None:
            step = max(step, uptime - episode.last_uptime)
        if episode is None or step > GAP_SECONDS:
            self._episodes[device] = Episode(message, now, uptime)
            return True
        episode.lasted += max(0.0, step)
        episode.last, episode.last_uptime = max(now, episode.last), uptime
        return False

    def ongoing(self, now: float) -> dict[str, Episode]:
        """One that is over does not count, however long it was: the disk works now."""
        self._episodes = {name: e for name, e in self._episodes.items() if now - e.last <= GAP_SECONDS}
        return dict(self._episodes)
