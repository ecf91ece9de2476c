"""Turns the kernel's lines of one boot of one machine into findings."""

from nodemend_agent.checks.kernel_log.lines import Line
from nodemend_agent.checks.kernel_log.rules import Matcher
from nodemend_agent.checks.ledger import Ledger


class SavedBoot:
    """For a saved log, whose machine cannot be asked anything."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._matcher = Matcher()

    def take(self, line: Line) -> bool:
        """Says whether a rule knew the line."""
        sighting = self._matcher.match(line)
        if sighting:
            self._ledger.add(sighting, 0)
        return sighting is not None

    def finish(self) -> None:
        """No more lines will come."""
