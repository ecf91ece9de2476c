"""Standard sensors and the system event log."""

from typing import Any

from nodemend.config import AgentConfig
from nodemend.policy import Policy
from nodemend.text import printable
from nodemend.v1 import fault_pb2 as pb
from nodemend_agent.checks.base import NoSource, Result, state
from nodemend_agent.checks.bmc import sel, sensors
from nodemend_agent.checks.bmc.connection import INVALID_COMMAND, asker, checked, talk
from nodemend_agent.checks.ledger import Recording

_GET_REPOSITORY_INFO = 0x20


class Bmc(Recording):
    name = "bmc"
    deadline = 120.0  # the first run reads every sensor's record, which in-band takes most of a minute

    def __init__(self, config: AgentConfig, policy: Policy) -> None:
        super().__init__(policy)
        self._config = config
        self._sensors: list[sensors.Sensor] = []
        self._repository = b""  # its size and times of change, when the sensors were read from it
        self._last_record: bytes | None = None
        self._from_before_boot = False

    def restore(self, saved: Result, *, same_boot: bool) -> Result:
        last, _, behind = saved.cursor.partition(" ")
        self._last_record = bytes.fromhex(last)
        self._from_before_boot = bool(behind) or not same_boot
        return Result(super().restore(saved, same_boot=same_boot).findings, cursor=self._cursor())

    async def run(self) -> Result:
        readings, news = await talk(self._config, self._converse)
        names = {sensor.number: sensor.name for sensor in self._sensors}
        for sighting in filter(None, (sel.sighting(record, names) for record in news.records)):
            # What brought the machine down is worth knowing, but the restart that it asks for has happened.
            self.record(sighting._replace(symptom="before-boot") if self._from_before_boot else sighting)
        self._last_record, self._from_before_boot = news.last, self._from_before_boot and news.more
        found = [finding for findings in readings.values() for finding in findings or ()]
        if news.full:
            found.append(state("sel", "full", "", "the BMC's event log is full, and drops new events"))
        unread = {printable(name) for name, findings in readings.items() if findings is None}
        passing = [
            finding for finding in found if finding.symptom in ("warning", "critical")
        ]  # one bad sample is common
        return Result(
            [*self.recorded(), *(finding for finding in found if finding not in passing)],
            cursor=self._cursor(),
            suspects=passing,
            undecided=lambda finding: finding.device in unread,
            again_in=1 if news.more else None,
        )

    def _converse(self, bmc: Any) -> tuple[dict[str, list[pb.Finding] | None], sel.News]:
        ask = asker(bmc)
        repository = ask(sel.STORAGE_NETFN, bytes([_GET_REPOSITORY_INFO]))
        if repository[:1] == bytes([INVALID_COMMAND]):
            raise NoSource("the BMC has no sensor repository")
        if checked(repository, 14, "Get SDR Repository Info") != self._repository:
            self._sensors = sensors.discover(bmc) if repository[2:4] != b"\0\0" else []
            self._repository = repository
        readings = {sensor.name: sensors.read(asker(bmc, sensor.lun), sensor) for sensor in self._sensors}
        return readings, sel.read(ask, self._last_record)

    def _cursor(self) -> str:
        return (self._last_record or b"").hex() + (" before-boot" if self._from_before_boot else "")
