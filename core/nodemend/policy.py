"""Gives a finding its level and remedy."""

import functools
from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

import msgspec

from nodemend import yamlfile
from nodemend.selector import Selector
from nodemend.v1 import fault_pb2 as pb
from nodemend.v1.cluster_pb2 import Node
from nodemend.v1.recovery_pb2 import Waiver
from nodemend.values import Choice, Kind

_LEVELS = {"notice": pb.LEVEL_NOTICE, "degraded": pb.LEVEL_DEGRADED, "critical": pb.LEVEL_CRITICAL}
REMEDIES = {"none": pb.REMEDY_NONE, "restart": pb.REMEDY_RESTART, "replace": pb.REMEDY_REPLACE, "hold": pb.REMEDY_HOLD}
_NO_LABELS: Mapping[str, str] = {}


class LevelName(Choice):
    choices = _LEVELS.keys()


class RemedyName(Choice):
    choices = REMEDIES.keys()


class Rule(msgspec.Struct, frozen=True):
    """Matches a finding of its kind that fits each list that is given. Letter case matters only in labels."""

    kind: Kind
    """The kind of finding, as [the checks](checks.md) name it. A misspelt one is refused."""
    level: LevelName
    """`notice`: record only. `degraded`: no new work. `critical`: move work off now."""
    remedy: RemedyName | None = None
    """With `hold`, a person decides. Left out, it comes from the next matching rule that has one, so raising Xid 79
    keeps `restart`. A notice has none."""
    codes: tuple[str, ...] | None = None
    """Match any of these. Codes stay text, quoted or not: `01000017` is no number."""
    symptoms: tuple[str, ...] | None = None
    """Match any of these. One that [the kind does not have](configuration-keys.md#symptoms) gets a warning."""
    devices: tuple[str, ...] | None = None
    """Match any of these shell patterns. For a GPU, its PCI address or UUID will do."""
    nodes: Selector | None = None
    """Match only on these nodes, such as `pool=a100,!spot`. It sees the scheduler's labels, and the agent's where the
    scheduler has none of that name."""
    name: str = ""
    """What `explain` and `nodemend policy` call this rule. Left out, it is the rule's place, such as `policy[0]`."""
    call_person: bool = False
    """For a notice: the node stays in service, and is listed among those that need a person."""

    def __post_init__(self) -> None:
        if self.level == "notice" and self.remedy not in (None, "none"):
            raise ValueError(f"a notice is only recorded, so it cannot have the remedy {self.remedy}")
        for name in ("codes", "symptoms", "devices"):
            if getattr(self, name) == ():
                raise ValueError(f"{name} is empty; leave it out to match all")
        for code in self.codes or ():
            if self.kind in ("xid", "sxid") and not code.strip().isdigit():
                raise ValueError(f"{code!r} is not a code; list each number, with commas between them")

    def matches(self, finding: pb.Finding | pb.Fault, labels: Mapping[str, str] = _NO_LABELS) -> bool:
        return (
            self.kind == finding.kind
            and (self.codes is None or finding.code.lower() in map(_plain, self.codes))
            and (self.symptoms is None or finding.symptom.lower() in map(_plain, self.symptoms))
            and (self.devices is None or any(fnmatchcase(n, _plain(d)) for n in _names(finding) for d in self.devices))
            and (self.nodes is None or self.nodes.matches(labels))
        )


def doubts(rules: Sequence[Rule]) -> list[str]:
    """A warning for each symptom that no check reports. It is no refusal, because a newer agent may."""
    if not any(rule.symptoms for rule in rules):
        return []
    from nodemend.vocabulary import SYMPTOMS  # an agent never needs it

    return [
        f"policy[{index}].symptoms: no {rule.kind} finding has the symptom {symptom!r}"
        for index, rule in enumerate(rules)
        for symptom in rule.symptoms or ()
        if _plain(symptom) not in ("", *SYMPTOMS.get(rule.kind, ()))
    ]


def _names(finding: pb.Finding | pb.Fault) -> set[str]:
    """An Xid's address lacks the function that lspci and sysfs show, and a GPU has other names too."""
    names = [finding.device, finding.details.gpu.pci_address, finding.details.gpu.uuid]
    return {name.lower() for name in (*names, f"{finding.device}.0" if finding.kind == "xid" else "") if name}


def _plain(text: str) -> str:
    return text.strip().lower()


@functools.cache
def built_in_rules() -> tuple[Rule, ...]:
    return yamlfile.load(Path(__file__).with_name("policy.yaml"), tuple[Rule, ...])


class Policy:
    """The operator's rules, NodeD's levels, then the built-in rules. The first match wins, and none is a notice."""

    def __init__(self, rules: Sequence[Rule] = (), levels: Mapping[str, Rule] | None = None) -> None:
        """`levels`, even if empty, take the place of the built-in rules for iBMC alarms."""
        self._rules = [(f"policy[{index}]", rule) for index, rule in enumerate(rules)]
        self._rules += (levels or {}).items()
        built_in = [(rule.name, rule) for rule in built_in_rules()]
        self._rules += [(name, rule) for name, rule in built_in if levels is None or rule.kind != "ibmc"]
        self.label_names = {name for rule in rules if rule.nodes for name in rule.nodes.names}

    def judge(self, finding: pb.Finding | pb.Fault, labels: Mapping[str, str] = _NO_LABELS) -> pb.Fault:
        """The finding with its verdict on a node with these labels. Given a fault, judges it afresh."""
        fault = pb.Fault.FromString(finding.SerializeToString())  # Fault begins with Finding's fields
        matching = [(name, rule) for name, rule in self._rules if rule.matches(finding, labels)]
        fault.rule, fault.level, fault.remedy = "", pb.LEVEL_NOTICE, pb.REMEDY_NONE
        if matching:
            fault.rule, fault.level = matching[0][0], _LEVELS[matching[0][1].level]
        if fault.level > pb.LEVEL_NOTICE:
            # A rule that only changes the level must not strand the node by taking its remedy away.
            fault.remedy = REMEDIES[next((rule.remedy for _, rule in matching if rule.remedy), "none")]
        else:
            fault.ClearField("kernel_lines")  # most nodes have notices, and a listing would be mostly these
        if fault.HasField("expire_time") and fault.ending in (pb.ENDING_EXPIRY, pb.ENDING_NEW_BOOT):
            # What needs a repair must not age out while jobs finish.
            fault.ending = pb.ENDING_EXPIRY if fault.remedy == pb.REMEDY_NONE else pb.ENDING_NEW_BOOT
        return fault

    def judge_all(
        self, findings: Iterable[pb.Finding | pb.Fault], labels: Mapping[str, str] = _NO_LABELS
    ) -> list[pb.Fault]:
        return worst_first(self.judge(finding, labels) for finding in findings)


def worst_first(faults: Iterable[pb.Fault]) -> list[pb.Fault]:
    return sorted(faults, key=lambda fault: (-fault.level, fault.id))


def serious(faults: Iterable[pb.Fault]) -> list[pb.Fault]:
    """Those above a notice."""
    return [fault for fault in faults if fault.level > pb.LEVEL_NOTICE]


def waived(node: Node, fault: pb.Fault) -> bool:
    """Whether a person has put the node back into service with this fault, as it is now."""
    since = fault.start_time.ToNanoseconds() / 1e9
    return any(is_about(waiver, fault.id, since) and fault.level <= waiver.level for waiver in node.track.waivers)


def is_about(waiver: Waiver, trouble_id: str, since: float) -> bool:
    """This very episode. Its start may have been rounded to the millisecond."""
    return waiver.id == trouble_id and abs(waiver.start_time.ToNanoseconds() / 1e9 - since) < 0.002


def title(fault: pb.Fault) -> str:
    """Such as `xid 79 on 0000:03:00` or `edac uncorrected on MC0`."""
    words = [fault.kind, fault.code, fault.symptom, fault.device and f"on {fault.device}"]
    return " ".join(filter(None, words))


def trouble_code(fault: pb.Fault) -> str:
    """The same on every node that has this trouble, such as `xid 79`."""
    return f"{fault.kind} {fault.code or fault.symptom}".strip()


def offences(node: Node) -> str:
    """Of a repeat offender, such as `3 episodes (xid 79, xid 48)`."""
    codes = dict.fromkeys(offence.code for episode in node.track.repeats for offence in episode.offences)
    return f"{len(node.track.repeats)} episodes ({', '.join(list(codes)[:5])})"


def broken_checks(checks: Iterable[pb.CheckStatus]) -> list[pb.CheckStatus]:
    """Those that should be giving a verdict, and are not."""
    return [check for check in checks if check.state in (pb.CHECK_STATE_FAILING, pb.CHECK_STATE_STALE)]
