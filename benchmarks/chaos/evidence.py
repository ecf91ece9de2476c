"""What a run leaves for the judges. Times are the wall clock's, which the shell and the aggregators share with us."""

import dataclasses
import itertools
import math
from typing import NamedTuple


class Injection(NamedTuple):
    """One Xid line. No node gets two for the same device."""

    node: str
    device: str
    boot: str
    time: float


class Fault(NamedTuple):
    """As an aggregator's API gave it."""

    node: str
    device: str
    start_ns: int


class Command(NamedTuple):
    """One run of a machine command, by its own account."""

    node: str
    verb: str
    key: str
    boot: str
    began: float
    ended: float = math.inf


class Write(NamedTuple):
    """A request of an aggregator's in the API server's audit log, granted or not."""

    node: str
    what: str  # "patch", of the Node itself and not of its status, or "eviction"


class Blow(NamedTuple):
    """A mishap that took place."""

    target: str
    harm: str
    began: float
    ended: float


class Ending(NamedTuple):
    """A node after everything was mended."""

    powered: bool = True
    cordoned: bool = False
    cordons: int = 0  # that its kubelet saw come
    kept_pod: bool = True  # the one that a healthy node began with
    complaint: str = ""  # the leader's: anything but healthy, connected and out of recovery


@dataclasses.dataclass
class Evidence:
    wanted: int  # mishaps
    blows: list[Blow]
    injections: list[Injection]
    seen: set[Fault]
    history: list[Fault]
    commands: list[Command]
    writes: list[Write]
    endings: dict[str, Ending]
    healthy: set[str]
    leaders: dict[int, str]  # by epoch, those that were seen to answer
    crashes: list[str]  # processes that ended by themselves

    @property
    def repairs(self) -> int:
        return sum(command.verb == "start" for command in self.commands)

    @property
    def takeovers(self) -> int:
        """A leader that follows itself, as after a loss of the database, is none."""
        names = [name for _, name in sorted(self.leaders.items())]
        return sum(one != other for one, other in itertools.pairwise(names))
