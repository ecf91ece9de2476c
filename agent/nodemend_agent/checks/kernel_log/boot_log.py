"""Turns the kernel's lines of one boot of one machine into findings."""

from collections.abc import Callable

from nodemend_agent.checks.kernel_log import file_systems
from nodemend_agent.checks.kernel_log.lines import Line
from nodemend_agent.checks.kernel_log.recoveries import Moment, Recoveries, RecoveryState
from nodemend_agent.checks.kernel_log.rules import Match, Matcher
from nodemend_agent.checks.ledger import Ledger


class BootLog:
    """A line goes through `matcher`, and what that finds goes to `record`."""

    def __init__(self, ledger: Ledger, excuse: Callable[[str], str], state: RecoveryState) -> None:
        """`excuse` gives a symptom for a file system that does not count against the node, by its device."""
        self.matcher = Matcher()
        self.recoveries = Recoveries(ledger, state)
        self._ledger = ledger
        self._excuse = excuse

    def record(self, match: Match, line: Line, seen: int = 0, age: float = 0.0) -> str | None:
        """Gives the finding's id if it begins here. `seen` is in nanoseconds, and the line's `age` in seconds."""
        sighting = match.sighting
        if match.rule.part:
            moment = Moment(seen / 1e9 if line.uptime is None else line.uptime, self.matcher.position)
            return self.recoveries.take(match, moment, seen, age)
        if sighting.symptom in ("remounted", "shutdown"):
            sighting = sighting._replace(symptom=self._excuse(sighting.device) or sighting.symptom)
        elif sighting.symptom == "uncorrected":
            self.recoveries.forget(sighting.finding_id())  # a job was hit, which no retired page makes up for
        return self._ledger.add(sighting, seen)

    def finish(self, seen: int = 0) -> None:
        """No more lines will come, so a recovery that is still awaited never came."""
        self.recoveries.give_up_all(seen)


class SavedBoot(BootLog):
    """For a saved log, whose machine cannot be asked what it has mounted."""

    def __init__(self, ledger: Ledger) -> None:
        super().__init__(ledger, file_systems.excuse_by_name, RecoveryState())

    def take(self, line: Line) -> bool:
        """Says whether a rule knew the line."""
        match = self.matcher.find(line)
        if match:
            self.record(match, line)
        return match is not None
