"""Prints the verdict of `check` and `scan`."""

from nodemend.v1.fault_pb2 import Verdict
from nodemend_cli.output import emit


def show(verdict: Verdict, output: str, if_clean: str) -> None:
    if output != "table":
        emit(verdict, output, only="" if verdict.checks else "faults")
        return
    from nodemend_cli import tables

    tables.show(tables.faults(verdict.faults, {}) if verdict.faults else if_clean)
    if verdict.checks:
        tables.show("", tables.checks(verdict.checks))
