"""NVLink state and error counters."""

import dataclasses
import re
from collections.abc import Collection, Mapping

import msgspec

from nodemend.config import AgentConfig
from nodemend.policy import Policy
from nodemend.v1 import fault_pb2 as pb
from nodemend_agent import boot
from nodemend_agent.checks.base import CannotRun, NoSource, NotReady, Result, state
from nodemend_agent.checks.gpu import identity, smi
from nodemend_agent.checks.gpu.check import PATIENCE, ask
from nodemend_agent.checks.ledger import Recording, Sighting

Counters = dict[tuple[int, int, str], int]  # by GPU, link and name

# The growth between two runs that counts. Replays and CRC errors are corrected, and a healthy link has a few.
GROWTH = {
    "replay errors": 100,
    "crc errors": 100,
    "recovery errors": 1,
    "link recovery failed events": 1,
    "local link integrity errors": 1,
    "effective errors": 100,
    "symbol errors": 1,
    "rx errors": 100,
}
_GPU = re.compile(rf"GPU (\d{{1,3}}): (.+) \(UUID: ({smi.UUID})\)")
_LINK = re.compile(r"Link (\d{1,3}): (.+)")
# Only on a baseboard are all GPUs wired alike. Cards have bridges, or not, as someone saw fit.
_ON_A_BOARD = re.compile(r"SXM|HBM3|\bG?[HB][1-3]00\b(?! (?:PCIe|NVL))|\bH20\b")


@dataclasses.dataclass
class Links:
    model: str
    uuid: str
    up: set[int] = dataclasses.field(default_factory=set)
    down: set[int] = dataclasses.field(default_factory=set)
    all_down: bool = False


def _lines(text: str) -> list[tuple[re.Match[str], str]]:
    """Each line with the heading of its GPU. A heading comes with an empty line."""
    heading, lines = None, []
    for line in filter(None, map(str.strip, text.splitlines())):
        if match := _GPU.fullmatch(line):
            heading, line = match, ""
        if smi.lost(line):
            continue  # the gpu check reports it
        if heading is None:
            raise ValueError(f"{line!r} comes before any GPU")
        lines.append((heading, line))
    return lines


def parse_status(text: str) -> dict[int, Links]:
    gpus: dict[int, Links] = {}
    for heading, line in _lines(text):
        links = gpus.setdefault(int(heading[1]), Links(heading[2], heading[3]))
        link = _LINK.fullmatch(line)
        if link and re.fullmatch(r"[0-9.]+ GB/s", link[2]):
            links.up.add(int(link[1]))
        elif link and link[2].lower() == "<inactive>":
            links.down.add(int(link[1]))
        elif line.lower().endswith("all links are inactive"):
            links.all_down = True
        elif line and "does not have or support nvlink" not in line.lower():
            raise ValueError(repr(line))
    return gpus


def parse_errors(text: str) -> Counters:
    counters = {}
    for heading, line in _lines(text):
        link = _LINK.fullmatch(line)
        name, _, value = link[2].lower().rpartition(": ") if link else ("", "", "")
        if link and name in GROWTH and re.fullmatch(r"[0-9]{1,20}", value):
            counters[int(heading[1]), int(link[1]), name] = int(value)
    return counters


def links_down(gpus: Mapping[int, Links], were_up: Mapping[str, Collection[int]], *, switched: bool) -> dict[int, str]:
    """What is down on each GPU that should be up: because it was, or because a peer has all of its own."""
    down = {}
    for index, links in gpus.items():
        peers = [peer for peer in gpus.values() if peer.model == links.model]
        # In a virtual machine with half of a mesh, every GPU lacks some links, and not the same number.
        complete = max((len(peer.up) for peer in peers if not peer.down), default=0)
        cut_off = switched and len(peers) > 1 and not links.up
        short = _ON_A_BOARD.search(links.model) and (len(links.up) < complete or cut_off)
        earlier = set(were_up.get(links.uuid, ()))
        if links.all_down and (short or earlier):
            down[index] = "all NVLinks are down"
        elif numbers := sorted(links.down if short else links.down & earlier):
            down[index] = f"NVLink {', '.join(map(str, numbers))} down"
    return down


def growing(before: Counters, after: Counters) -> dict[tuple[int, int], str]:
    return {key[:2]: key[2] for key, count in after.items() if count - before.get(key, count) >= GROWTH[key[2]]}


class NvLink(Recording):
    name = "nvlink"
    deadline = 3 * PATIENCE + 10

    def __init__(self, config: AgentConfig, policy: Policy) -> None:
        super().__init__(policy)
        self._config = config
        self._were_up: dict[str, set[int]] = {}  # by UUID
        self._counters: Counters = {}
        self._grew: Collection[tuple[int, int]] = ()

    def restore(self, saved: Result, *, same_boot: bool) -> Result:
        # Bridges may be changed while the machine is off. But a restart must not pass for the repair of a link.
        faulty = {finding.details.gpu.uuid for finding in saved.findings if finding.code == "down"}
        were_up = msgspec.json.decode(saved.cursor or "{}", type=dict[str, set[int]])
        self._were_up = {uuid: links for uuid, links in were_up.items() if same_boot or uuid in faulty}
        return dataclasses.replace(super().restore(saved, same_boot=same_boot), cursor=self._cursor())

    def clear(self, finding: pb.Finding) -> None:
        super().clear(finding)
        if finding.code == "down":
            self._were_up.pop(finding.details.gpu.uuid, None)

    async def run(self) -> Result:
        gpus = await ask(["nvlink", "-s"], parse_status) or {}
        wired = {index: links for index, links in gpus.items() if links.up or links.down or links.all_down}
        if not wired:
            raise NoSource("no GPU has NVLink")
        switched = any((self._config.host_root / "proc/driver/nvidia-nvswitch/devices").glob("*"))
        down = links_down(wired, self._were_up, switched=switched)
        if down:
            for index in await self._in_mig_mode():
                down.pop(index, None)  # MIG turns a GPU's links off
        if down and boot.is_young(self._config):
            raise NotReady("the node has just booted, and NVLinks may still be training")
        devices = {index: identity.by_index(index, links.uuid) for index, links in gpus.items()}
        for links in wired.values():
            self._were_up.setdefault(links.uuid, set()).update(links.up)
        problem = await self._watch_errors() if any(links.up for links in wired.values()) else ""
        return Result(
            self.recorded(),
            cursor=self._cursor(),
            suspects=[state("nvlink", "down", devices[i][0], why, details=devices[i][1]) for i, why in down.items()],
            problem=problem,
            undecided=lambda finding: finding.details.gpu.index not in wired,
        )

    async def _watch_errors(self) -> str:
        try:
            counters = await ask(["nvlink", "-e"], parse_errors) or {}
        except CannotRun as error:
            return str(error)
        # Training counts errors too.
        grew = {} if boot.is_young(self._config) else growing(self._counters, counters)
        for (index, link), counter in grew.items():
            device, details = identity.by_index(index)
            code = "errors-persist" if (index, link) in self._grew else "errors"
            self.record(Sighting("nvlink", f"{counter} are growing on link {link}", code, device, details=details))
        self._counters, self._grew = counters, grew
        return ""

    async def _in_mig_mode(self) -> list[int]:
        def parse(text: str) -> list[int]:
            return [int(index) for index in re.findall(r"(?m)^(\d{1,3}), Enabled\s*$", text)]

        return await ask(["--query-gpu=index,mig.mode.current", "--format=csv,noheader"], parse) or []

    def _cursor(self) -> str:
        return msgspec.json.encode(self._were_up, order="sorted").decode()
