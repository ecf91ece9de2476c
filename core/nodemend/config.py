"""The aggregator's and the agent's configuration files. docs/configuration.md describes each key."""

import re
from pathlib import Path
from typing import Self

import msgspec
import yaml

from nodemend import limits, noded_levels, yamlfile
from nodemend.errors import ConfigError, NodemendError
from nodemend.hostlist import HostList
from nodemend.policy import Policy, Rule
from nodemend.recovery_config import Machines, NodeD, Recovery, Slurm
from nodemend.selector import Selector
from nodemend.values import DEFAULT_ADDRESS, Address, Addresses, BmcUrl, CheckName, Choice, DatabaseUrl, Seconds, Value

STATE_DIR = Path("/var/lib/nodemend")
RELOADED = ("mode", "intervals", "policy", "checks", "history", "recovery")


class Mode(Choice):
    choices = ("observe", "enforce")


class NodeName(str, Value):
    @classmethod
    def parse(cls, text: str) -> Self:
        try:
            limits.require_node_name(text)
        except NodemendError as error:
            raise ValueError(str(error)) from None
        return cls(text)


class CheckPeriods(msgspec.Struct, frozen=True, rename="kebab"):
    kernel_log: Seconds = Seconds(10)
    host: Seconds = Seconds(30)
    bmc: Seconds = Seconds(60)
    gpu: Seconds = Seconds(300)
    infiniband: Seconds = Seconds(30)
    boot_disk: Seconds = Seconds(10)
    dpc: Seconds = Seconds(5)
    services: Seconds = Seconds(30)

    def by_name(self) -> dict[str, Seconds]:
        return {field.encode_name: getattr(self, field.name) for field in msgspec.structs.fields(self)}


class Intervals(msgspec.Struct, frozen=True):
    heartbeat: Seconds = Seconds(10)
    report: Seconds = Seconds(5)
    refresh: Seconds = Seconds(1800)
    checks: CheckPeriods = CheckPeriods()

    @property
    def silence(self) -> float:
        return 3 * self.heartbeat


class Checks(msgspec.Struct, frozen=True):
    disabled: tuple[CheckName, ...] = ()


class History(msgspec.Struct, frozen=True):
    retention: Seconds = Seconds(400 * 86400)
    max_faults: int = 1_000_000

    def __post_init__(self) -> None:
        if not 1 <= self.max_faults <= 10**9:
            raise ValueError("max_faults must be between 1 and 1000000000")


class Kubernetes(msgspec.Struct, frozen=True):
    kubeconfig: Path | None = None
    condition_prefix: str = ""
    taint: bool = False
    ignore_resources: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.condition_prefix and not limits.CONDITION_NAME.fullmatch(self.condition_prefix):
            raise ValueError("condition_prefix must start with a letter and hold at most 100 letters, digits and ./_-")


class Enrolment(msgspec.Struct, frozen=True):
    ca_dir: Path
    lifetime: Seconds = Seconds(90 * 86400)

    def __post_init__(self) -> None:
        if self.lifetime < 10:
            raise ValueError("lifetime must be at least 10s")


class Page(msgspec.Struct, frozen=True):
    listen: Address | None = None
    behind_proxy: bool = False


class AggregatorConfig(msgspec.Struct, frozen=True):
    listen: Address = Address(DEFAULT_ADDRESS)
    state_dir: Path = STATE_DIR
    mode: Mode = Mode("observe")
    intervals: Intervals = Intervals()
    policy: tuple[Rule, ...] = ()
    checks: Checks = Checks()
    history: History = History()
    recovery: Recovery = Recovery()
    kubernetes: Kubernetes | None = None
    noded: NodeD | None = None
    slurm: Slurm | None = None
    machines: Machines | None = None
    publishers: dict[str, dict[str, str]] = {}
    http: Address | None = None
    page: Page = Page()
    tls_dir: Path | None = None
    enrolment: Enrolment | None = None
    database: DatabaseUrl | None = None
    lease: Seconds = Seconds(5)

    def __post_init__(self) -> None:
        if not 1 <= self.lease <= 300:
            raise ValueError("lease must be between 1s and 5m")
        if self.mode == "enforce" and self.kubernetes and self.slurm:
            raise ValueError("an aggregator enforces on one scheduler; give kubernetes or slurm, not both")
        if self.machines and self.machines.slurm is not None and self.scheduler != "slurm":
            raise ValueError("machines.slurm needs Slurm as the scheduler")
        if self.noded and not self.kubernetes:
            raise ValueError("noded writes to Kubernetes; also give `kubernetes`, which is {} inside a cluster")
        try:
            self.scope()
        except ValueError as error:
            raise ValueError(f"recovery.nodes: {error}") from None

    @property
    def scheduler(self) -> str:
        return "kubernetes" if self.kubernetes else "slurm" if self.slurm else ""

    def reloaded(self, new: "AggregatorConfig") -> tuple[Self, str]:
        """What is in force after a reload, and a warning if that is not all of it."""
        if new.scheduler != self.scheduler:  # recovery.nodes would be read for the wrong one
            raise ConfigError("the scheduler changes only at a restart")
        taken = {key: getattr(new, key) for key in RELOADED}
        fixed = [key for key in self.__struct_fields__ if key not in taken and getattr(new, key) != getattr(self, key)]
        try:
            merged = msgspec.structs.replace(self, **taken)
        except ValueError as error:
            raise ConfigError(str(error)) from None
        return merged, f"a change to {' and '.join(fixed)} takes effect only at a restart" if fixed else ""

    def scope(self) -> Selector | HostList | None:
        if self.recovery.nodes is None:
            return None
        return (HostList if self.scheduler == "slurm" else Selector).parse(self.recovery.nodes)

    def warnings(self) -> list[str]:
        enforce = self.mode == "enforce"
        said = {
            "an aggregator serves one scheduler, so with `kubernetes` set, `slurm` is not used": (
                self.kubernetes and self.slurm
            ),
            "mode is enforce, but no scheduler is configured, so faults are only recorded and published": (
                enforce and not self.scheduler
            ),
            "mode is enforce, but `machines` is not configured, so a faulty node is cordoned and then held": (
                enforce and self.scheduler and not self.machines
            ),
            "`noded` is configured, but the mode is observe, so nothing will be written for ClusterD or Volcano": (
                self.noded and not enforce
            ),
            "noded.clusterd is not set, so DPC faults are not sent": self.noded and enforce and not self.noded.clusterd,
        }
        return [warning for warning, applies in said.items() if applies]


class Dialect(Choice):
    choices = ("npd", "nagios", "nhc")


class SiteCheck(msgspec.Struct, frozen=True):
    name: str
    command: tuple[str, ...]
    dialect: (
        Dialect  # exit code 2 is "critical" to Nagios and "unknown" to node-problem-detector, so there is no default
    )
    condition: str = ""
    interval: Seconds = Seconds(60)
    timeout: Seconds = Seconds(40)  # longer than nhc's own watchdog, which ends its checks more cleanly

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[A-Za-z0-9][\w.-]{0,62}", self.name):
            raise ValueError("name must be at most 63 letters, digits and ._-")
        if not self.command:
            raise ValueError("command is empty")
        if self.condition and not limits.CONDITION_NAME.fullmatch(self.condition):
            raise ValueError("condition must start with a letter and hold at most 100 letters, digits and ./_-")


class Expected(msgspec.Struct, frozen=True):
    gpus: int = 0
    infiniband_ports: int = 0


class SlurmNode(msgspec.Struct, frozen=True):
    features: tuple[str, ...] = ()
    gres: str | None = None
    memory: int = 0
    address: str = ""

    def __post_init__(self) -> None:
        if len(self.features) > limits.FEATURES:
            raise ValueError(f"features: more than the limit of {limits.FEATURES}")
        if not 0 <= self.memory < 10**12:
            raise ValueError("memory is a number of MiB")
        for text in (*self.features, self.gres or "", self.address):
            if not re.fullmatch(r"[\w.:,/+-]{0,253}", text, re.ASCII):
                raise ValueError(f"{text!r} must be at most 253 letters, digits and _.:,/+-")


class AgentConfig(msgspec.Struct, frozen=True):
    aggregator: Addresses = Addresses(DEFAULT_ADDRESS)
    node: NodeName | None = None
    state_dir: Path = STATE_DIR
    host_root: Path = Path("/")
    kernel_log: Path | None = None
    bmc: BmcUrl | None = None
    bmc_password_file: Path | None = None
    force_ibmc: bool = False
    boot_grace: Seconds = Seconds(300)
    expect: Expected = Expected()
    npd_config: tuple[Path, ...] = ()
    site_checks: tuple[SiteCheck, ...] = ()
    labels: dict[str, str] = {}
    slurm: SlurmNode = SlurmNode()
    reboot_command: tuple[str, ...] = ()
    checks: Checks = Checks()
    tls_dir: Path | None = None
    join_token_file: Path | None = None

    def __post_init__(self) -> None:
        if len(self.labels) > limits.LABELS:
            raise ValueError(f"labels: more than the limit of {limits.LABELS}")
        if any(len(text) > limits.NAME for pair in self.labels.items() for text in pair):
            raise ValueError(f"labels: a name or value is longer than the limit of {limits.NAME} characters")


def load_policy(path: Path | None) -> Policy:
    """From an aggregator's file or a bare list of rules. With no file, the built-in policy."""
    if path is None:
        return Policy()
    tree = yamlfile.parse(path)
    if isinstance(tree, yaml.SequenceNode):
        return Policy(yamlfile.convert(tree, tuple[Rule, ...], path))
    config = yamlfile.convert(tree, AggregatorConfig, path)
    return Policy(config.policy, noded_levels_of(config))


def noded_levels_of(config: AggregatorConfig) -> dict[str, Rule] | None:
    file = config.noded and config.noded.fault_config
    return noded_levels.load(file) if file else None
