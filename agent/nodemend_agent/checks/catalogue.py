"""The checks that an agent has. A new one is added here and to CheckName."""

from nodemend.config import AgentConfig
from nodemend.policy import Policy
from nodemend_agent.checks.base import Check
from nodemend_agent.checks.host.check import Host
from nodemend_agent.checks.kernel_log.check import KernelLog


def all_checks(config: AgentConfig, policy: Policy, *, follow: bool) -> list[Check]:
    """Without `follow`, each is going to run only once."""
    return [KernelLog(config.host_root, config.kernel_log, policy, follow=follow), Host(config.host_root)]
