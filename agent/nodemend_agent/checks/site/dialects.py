"""What a plugin's exit code and output mean. Pure. A run that gives no verdict raises CannotRun."""

import re
from typing import Literal, NamedTuple

from nodemend_agent.checks.base import CannotRun
from nodemend_agent.programs import Output

_NHC_INTERRUPTED = (129, 130, 142, 143)  # by a signal, or by its own watchdog


class Problem(NamedTuple):
    symptom: Literal["temporary", "permanent"]
    message: str


def npd(output: Output, program: str) -> Problem | None:
    if output.status not in (0, 1):
        raise CannotRun(output.complaint(program))
    return Problem("permanent", output.stdout.strip()) if output.status else None


def nagios(output: Output, program: str) -> Problem | None:
    if output.status not in (0, 1, 2):
        raise CannotRun(output.complaint(program))
    message = output.stdout.strip().partition("\n")[0].partition("|")[0].strip()  # performance data follows the bar
    if output.status and not message:
        # A plugin has to say what is wrong. A shell or Python that cannot start it exits with the same codes.
        raise CannotRun(output.complaint(program))
    return Problem("permanent" if output.status == 2 else "temporary", message) if output.status else None


def nhc(output: Output, program: str) -> Problem | None:
    """With -a its exit code is the number of failures, so only its words tell a failed check from its own trouble."""
    failures = re.findall(r"(?m)^ERROR: +\S+: +Health check failed: +(.*\S)", output.stdout)
    if output.status and (output.status < 0 or output.status in _NHC_INTERRUPTED or not failures):
        raise CannotRun(output.complaint(program))
    return Problem("permanent", "; ".join(failures)) if output.status else None


DIALECTS = {"npd": npd, "nagios": nagios, "nhc": nhc}
