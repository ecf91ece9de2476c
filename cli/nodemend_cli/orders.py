"""What the commands that call an aggregator share: who is asking, why, and whether they mean it."""

import getpass
import os
import socket
import sys
from collections.abc import Callable
from typing import Any

import click

from nodemend.client import Client
from nodemend.text import printable
from nodemend_cli.options import aggregator

yes = click.option("-y", "--yes", is_flag=True, help="Do not ask. Only a terminal is ever asked.")


def options(command: Callable[..., Any]) -> Callable[..., Any]:
    reason = click.option("--reason", default="", type=printable, metavar="TEXT", help="Why, for the record.")
    return reason(aggregator(command))


def confirm(question: str, sure: bool) -> None:
    if sys.stdin.isatty() and not sure:
        click.confirm(printable(question), abort=True)


def client(address: str, timeout: float = 10.0) -> Client:
    return Client(address, timeout=timeout, by=signer(), tls_dir=click.get_current_context().meta["tls_dir"])


def signer() -> str:
    try:
        user = os.environ.get("SUDO_USER") or getpass.getuser()
    except (KeyError, OSError):  # a container's user often has no name
        user = str(os.getuid())
    return printable(f"{user}@{socket.gethostname()}")
