"""What every check is."""

import abc
import dataclasses
from collections.abc import Callable, Sequence

from nodemend.text import printable
from nodemend.v1.fault_pb2 import Clearance, Finding, Reading


class CannotRun(Exception):
    """This run gives no verdict, so earlier findings stand."""


class NoSource(CannotRun):
    """The node lacks what the check reads. That is a failure only if the check has run here before."""


@dataclasses.dataclass(frozen=True)
class Result:
    """One run's whole set of findings. `cursor` is saved with them and handed back after a restart."""

    findings: Sequence[Finding] = ()
    readings: Sequence[Reading] = ()
    cursor: str = ""


class Check(abc.ABC):
    name: str
    deadline = 20.0  # seconds

    @abc.abstractmethod
    async def run(self) -> Result:
        """Never called while an earlier call is unfinished. Must not block the event loop."""

    def restore(self, saved: Result, *, same_boot: bool) -> Result:
        """Called before the first run with what the previous agent left. Returns what of it holds for this boot."""
        return saved

    def clear(self, clearance: Clearance) -> None:
        """For a check that remembers findings: drop this one, unless it has occurred since."""
        return

    def arm(self, wake: Callable[[], None]) -> None:
        """Called after each run. A live source calls `wake` to be run again before its period is over."""
        return

    def close(self) -> None:
        return


def finding_id(kind: str, *parts: str) -> str:
    """Such as `xid:79:0000:03:00`: short enough for an operator to type."""
    return printable(":".join(filter(None, [kind, *parts])))
