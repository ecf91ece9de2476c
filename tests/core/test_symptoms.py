"""A symptom that can never match is pointed out, and the list of those that can is the agent's."""

from pathlib import Path

import pytest
import yaml

from nodemend import yamlfile
from nodemend.config import AggregatorConfig, load_policy
from nodemend.kinds import KINDS
from nodemend.policy import built_in_rules, doubts
from nodemend.symptoms import SYMPTOMS
from nodemend_agent.checks.bmc import meanings
from nodemend_agent.checks.gpu import dcgm
from nodemend_agent.checks.kernel_log import rules

MISSPELT = "{kind: edac, symptoms: [Corrected, uncorected], level: notice}"
WARNING = (
    "policy[0].symptoms: no edac finding has the symptom 'uncorected', so it never matches; did you mean uncorrected?"
)


def config(rule):
    return yamlfile.convert(yaml.compose(f"policy: [{rule}]"), AggregatorConfig, Path("a.yaml"))


def test_a_misspelt_symptom_is_warned_of_at_a_start_and_at_a_reload():
    assert config(MISSPELT).warnings() == [WARNING]
    assert AggregatorConfig().reloaded(config(MISSPELT)) == (config(MISSPELT), WARNING)


@pytest.mark.parametrize("text", [f"[{MISSPELT}]", f"policy: [{MISSPELT}]"])
def test_and_in_a_policy_file(tmp_path, caplog, text):
    (tmp_path / "p.yaml").write_text(text)
    load_policy(tmp_path / "p.yaml")
    assert caplog.messages == [f"{tmp_path / 'p.yaml'}: {WARNING}"]


def test_a_code_in_the_place_of_a_symptom_is_warned_of():
    [warning] = config("{kind: gpu, symptoms: [lost], level: notice}").warnings()
    assert warning.endswith("that kind has no symptoms, so try `codes`")


def test_a_rule_that_can_match_is_left_in_peace():
    assert config("{kind: disk-io, symptoms: [' SLOW ', ''], level: notice}").warnings() == []
    assert doubts(built_in_rules()) == []


def test_the_list_has_what_the_agents_tables_give():
    kernel = yaml.safe_load(Path(rules.__file__).with_suffix(".yaml").read_text())["rules"]
    bits = [meanings.discrete(sensor, reading) for sensor in meanings.TYPES for reading in range(0x80)]
    given = {(rule["kind"], rule["symptom"]) for rule in kernel if "symptom" in rule}
    given |= {(kind, symptom) for kind in ("sensor", "sel") for each in bits for symptom in each.values()}
    given |= {("dcgm-diag", symptom) for symptom in dcgm._SEVERITIES.values()}
    listed = {(kind, symptom) for kind, symptoms in SYMPTOMS.items() for symptom in symptoms}
    assert given <= listed
    assert SYMPTOMS.keys() <= KINDS.keys()
    source = "".join(path.read_text().lower() for path in Path(rules.__file__).parents[1].rglob("*.py"))
    assert [symptom for _, symptom in listed - given if f'"{symptom}"' not in source] == []
