"""The sections `recovery`, `machines`, `slurm` and `noded` of the aggregator's file. Each has its page in docs/."""

import re
from pathlib import Path
from typing import Self

import msgspec

from nodemend.hostlist import HostList
from nodemend.values import Address, BmcUrl, CheckName, Choice, Seconds, Value, suggest

LONGEST_MEMORY = 90 * 86400  # seconds, of episodes
PLACEHOLDERS = ("node", "provider_id", "instance_id", "key")
# Not a shell's ${name}, curl's %{name} or awk's { print }.
PLACEHOLDER = re.compile(rf"(?<![$%])\{{(?: *(?=(?:{'|'.join(PLACEHOLDERS)}) *\}})|(?=\w+\}}))([A-Za-z_]+) *\}}")


class Share(str, Value):
    """A number of nodes, or a percentage of them."""

    @classmethod
    def parse(cls, text: str) -> Self:
        spelt = "".join(text.split())
        if not re.fullmatch(r"[0-9]{1,6}|[0-9]{1,3}(\.[0-9]{1,3})?%", spelt):
            raise ValueError(f"{text!r} is neither a number of nodes nor a percentage such as 10%")
        amount = float(spelt.removesuffix("%"))
        if amount == 0 or (spelt.endswith("%") and amount > 100):
            raise ValueError(f"{text!r} is out of range; to take no node out, use `mode: observe`")
        return cls(spelt)

    def of(self, nodes: int) -> int:
        """Rounded down, but at least one."""
        return max(1, round(1000 * float(self[:-1])) * nodes // 100_000 if self.endswith("%") else int(self))


class Scope(str, Value):
    """A selector, or on Slurm a host list. `a,b` could be either, so the whole configuration decides."""

    @classmethod
    def parse(cls, text: str) -> Self:
        if not text.strip():
            raise ValueError("it is empty; leave it out for all nodes")
        return cls(text.strip())


class OnDrainTimeout(Choice):
    choices = ("hold", "force")


class OffenderRemedy(Choice):
    choices = ("none", "replace", "hold")


class RepeatOffender(msgspec.Struct, frozen=True):
    faults: int = 3
    within: Seconds = Seconds(7 * 86400)
    remedy: OffenderRemedy = OffenderRemedy("none")

    def __post_init__(self) -> None:
        if not 2 <= self.faults <= 1000:
            raise ValueError("faults must be between 2 and 1000")
        if self.within > LONGEST_MEMORY:
            raise ValueError("within may be at most 90d")


class Recovery(msgspec.Struct, frozen=True):
    nodes: Scope | None = None
    max_unavailable: Share = Share("10%")
    max_unavailable_per_domain: Share | None = None
    domain_label: str = "topology.kubernetes.io/zone"
    max_restarts: int = 1
    max_replacements_per_day: int = 10
    validate: CheckName | None = None
    repeat_offender: RepeatOffender = RepeatOffender()
    wait_timeout: Seconds = Seconds(86400)
    drain_timeout: Seconds = Seconds(3600)
    on_drain_timeout: OnDrainTimeout = OnDrainTimeout("hold")
    boot_timeout: Seconds = Seconds(1800)
    settle: Seconds = Seconds(600)
    not_ready_after: Seconds = Seconds(300)
    unknown_after: Seconds = Seconds(900)

    def __post_init__(self) -> None:
        if not 1 <= self.max_restarts <= 10:
            raise ValueError("max_restarts must be between 1 and 10")
        if self.max_replacements_per_day < 0:
            raise ValueError("max_replacements_per_day cannot be negative")


class Commands(msgspec.Struct, frozen=True):
    stop: tuple[str, ...] = ()
    start: tuple[str, ...] = ()
    replace: tuple[str, ...] = ()
    timeout: Seconds = Seconds(600)

    def __post_init__(self) -> None:
        if not (self.stop and (self.start or self.replace)):
            raise ValueError("give stop, and start for restarts or replace for replacements")
        for verb, command in {"stop": self.stop, "start": self.start, "replace": self.replace}.items():
            if len(command) == 1 and " " in command[0].strip():
                raise ValueError(
                    f'{verb} is run with no shell; write it as a list, like [cloudctl, {verb}, "{{node}}"]'
                )
            for name in PLACEHOLDER.findall(" ".join(command)):
                if name not in PLACEHOLDERS:
                    raise ValueError(f"{verb}: {{{name}}} is not a placeholder; {suggest(name.lower(), PLACEHOLDERS)}")


class BmcAddress(str, Value):
    """A BmcUrl on the network, in which `{node}` stands for a node's name."""

    @classmethod
    def parse(cls, text: str) -> Self:
        if BmcUrl.parse(text.replace("{node}", "node")).startswith("/"):
            raise ValueError("a device is the aggregator's own BMC; write rmcpplus://USER@HOST:PORT")
        return cls(text.strip())


class Ipmi(msgspec.Struct, frozen=True):
    address: BmcAddress | None = None
    addresses: dict[str, BmcAddress] = {}
    password_file: Path | None = None
    shutdown_grace: Seconds | None = None
    timeout: Seconds = Seconds(60)

    def __post_init__(self) -> None:
        if not (self.address or self.addresses):
            raise ValueError("give addresses, or an address with {node} in it")
        if self.address and "{node}" not in self.address:
            raise ValueError("address must hold {node}, or every repair would power off the same machine")
        owners: dict[str, str] = {}
        for name, address in self.addresses.items():
            bmc = address.replace("{node}", name).partition("://")[2].rpartition("@")[2].lower().removesuffix(":623")
            if owners.setdefault(bmc, name) != name:
                raise ValueError(f"addresses: {owners[bmc]} and {name} have the same BMC")


class Reboot(msgspec.Struct, frozen=True):
    """It has no settings: the node's own configuration, or Slurm's, says how it reboots, and whether."""


_BUILT_IN = ("command", "ipmi", "agent", "slurm")


class Machines(msgspec.Struct, frozen=True):
    command: Commands | None = None
    ipmi: Ipmi | None = None
    agent: Reboot | None = None
    slurm: Reboot | None = None
    other: dict[str, dict[str, str]] = {}

    def __post_init__(self) -> None:
        if len(self.names) != 1 or self.other.keys() & _BUILT_IN:
            raise ValueError(
                "give exactly one of command, ipmi, `agent: {}` and `slurm: {}`, or a third party's adapter under other"
            )

    @property
    def names(self) -> list[str]:
        return [*(name for name in _BUILT_IN if getattr(self, name) is not None), *self.other]


class CreateAs(Choice):
    choices = ("future", "cloud")


class Slurm(msgspec.Struct, frozen=True):
    dynamic_nodes: bool = False
    create_as: CreateAs = CreateAs("future")
    delete_after: Seconds | None = None
    poll: Seconds = Seconds(5)
    domains: dict[str, HostList] = {}

    def __post_init__(self) -> None:
        if self.delete_after and not self.dynamic_nodes:
            raise ValueError("delete_after needs dynamic_nodes: true")
        owners: dict[str, str] = {}
        for domain, listed in self.domains.items():
            if twice := [name for name in sorted(listed.names) if owners.setdefault(name, domain) != domain]:
                raise ValueError(f"domains: {twice[0]} is in both {owners[twice[0]]} and {domain}")


class NodeD(msgspec.Struct, frozen=True):
    namespace: str = "mindx-dl"
    clusterd: Address | None = None
    fault_config: Path | None = None
    other_faults: bool = False

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?", self.namespace):
            raise ValueError(f"namespace: {self.namespace!r} is not the name of a namespace")
