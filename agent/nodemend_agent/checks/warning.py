"""A check's way to tell the operator something that is neither a fault nor a failure."""

from nodemend_agent.checks.base import Check


class WithWarning(Check):
    warning = ""
    """The message of its status while it is ok. No policy judges it, so it cannot cost a node or block a release."""
