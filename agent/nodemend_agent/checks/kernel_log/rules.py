"""Matches kernel lines against rules.yaml."""

import functools
import re
from pathlib import Path
from typing import NamedTuple

import msgspec

from nodemend import yamlfile
from nodemend.values import Kind, Seconds
from nodemend_agent.checks.kernel_log.lines import Line

WINDOW = 12  # lines; other processors may print in the middle of a report
MAX_TEXT = 2048  # characters that patterns look at, which bounds their time on a line


class Rule(msgspec.Struct, frozen=True):
    pattern: str
    kind: Kind | None = None
    symptom: str = ""
    name: str = ""
    after: str = ""
    forget: bool = False
    state: bool = False
    until_uptime: Seconds | None = None


class _RuleFile(msgspec.Struct):
    fragments: dict[str, str]
    rules: tuple[Rule, ...]


class Sighting(NamedTuple):
    """One occurrence of something worth a finding."""

    kind: str
    message: str
    code: str = ""
    device: str = ""
    symptom: str = ""
    state: bool = False
    pid: str = ""
    process: str = ""
    instance: str = ""


@functools.cache
def _compiled() -> tuple[re.Pattern[str], list[tuple[re.Pattern[str], Rule]]]:
    """One pattern that turns ordinary lines away in a single call, and each rule's own."""
    file = yamlfile.load(Path(__file__).with_name("rules.yaml"), _RuleFile)

    def expand(pattern: str) -> str:
        return re.sub(r"(?<!\?P)<(\w+)>", lambda name: expand(file.fragments[name[1]]), pattern)

    telling = "|".join(expand(rule.pattern) for rule in file.rules if rule.kind or rule.name)
    any_rule = re.compile(re.sub(r"\(\?P<\w+>", "(?:", telling))
    return any_rule, [(re.compile(expand(rule.pattern)), rule) for rule in file.rules]


class Matcher:
    """Takes the lines of one log in order, because some reports span several."""

    def __init__(self) -> None:
        self._any_rule, self._rules = _compiled()
        self._position = 0
        self._windows: dict[str, tuple[int, dict[str, str]]] = {}

    def match(self, line: Line) -> Sighting | None:
        self._position += 1
        if not self._any_rule.match(line.text, 0, MAX_TEXT):
            return None
        for pattern, rule in self._rules:
            match = pattern.match(line.text, 0, MAX_TEXT)
            if not match or (rule.until_uptime and (line.uptime is None or line.uptime > rule.until_uptime)):
                continue
            groups = match.groupdict("")
            if rule.after:
                closes, inherited = self._windows.get(rule.after, (0, {}))
                if self._position > closes:
                    continue
                groups |= inherited
            if rule.name:
                self._windows[rule.name] = (0 if rule.forget else self._position + WINDOW, groups)
            if rule.kind is None:
                return None
            return Sighting(rule.kind, line.text, symptom=rule.symptom, state=rule.state, **groups)
        return None
