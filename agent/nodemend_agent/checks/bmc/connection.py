"""One short session with the BMC for each run, so that none is left open and a restarted BMC needs no special care."""

import contextlib
import logging
import os
import urllib.parse
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from nodemend.config import AgentConfig
from nodemend_agent.checks.base import CannotRun, NoSource
from nodemend_agent.threads import in_thread
from nodemend_agent.tools import PASSWORD_VARIABLE

T = TypeVar("T")
Ask = Callable[[int, bytes], bytes]
"""Takes a network function, and a command with its data. Gives the completion code with the answer's data."""

INVALID_COMMAND = 0xC1
_BMC_ADDRESS = 0x20


async def talk(config: AgentConfig, conversation: Callable[[Any], T]) -> T:
    """Calls `conversation` in a thread, with an open pyipmi connection."""

    def whole() -> T:
        try:
            with _session(config) as bmc:
                return conversation(bmc)
        except CannotRun:
            raise
        except Exception as error:  # pyipmi's errors have no common base class
            raise CannotRun(f"the BMC gave no usable answer: {type(error).__name__} {error}".strip()) from None

    return await in_thread(whole)


def asker(bmc: Any, lun: int = 0) -> Ask:
    return lambda netfn, request: bytes(bmc.send_raw(lun, netfn, request))


def checked(answer: bytes, length: int, what: str) -> bytes:
    if answer[:1] != b"\0":
        raise CannotRun(f"the BMC refused {what} with completion code 0x{answer[:1].hex()}")
    if len(answer) < length:
        raise CannotRun(f"the BMC's answer to {what} has {len(answer)} bytes, and needs {length}")
    return answer


@contextlib.contextmanager
def _session(config: AgentConfig) -> Iterator[Any]:
    where = config.bmc or str(config.host_root / "dev/ipmi0")
    if where.startswith("/") and not os.path.exists(where):
        raise (CannotRun if config.bmc else NoSource)(
            f"there is no {where}; a BMC needs the modules ipmi_si and ipmi_devintf"
        )
    # Here, so that a node without a BMC does not carry the library. This thread is not on the way to the stream.
    import pyipmi
    import pyipmi.interfaces

    logging.getLogger("pyipmi").setLevel(logging.WARNING)  # its debug lines hold the password
    if where.startswith("/"):
        bmc = pyipmi.create_connection(pyipmi.interfaces.create_interface("ipmidev", port=where))
    else:
        url = urllib.parse.urlsplit(where)
        bmc = pyipmi.create_connection(
            pyipmi.interfaces.create_interface(url.scheme, keep_alive_interval=0, max_retries=1)
        )
        bmc.session.set_session_type_rmcp(url.hostname, url.port or 623)
        bmc.session.set_auth_type_user(url.username or "", _password(config))
    bmc.target = pyipmi.Target(_BMC_ADDRESS)
    try:
        bmc.open()
        yield bmc
    finally:
        # pyipmi's own close leaves the socket open when the BMC does not answer the goodbye.
        with contextlib.suppress(Exception):
            bmc.session.close()
        bmc.interface.close()


def _password(config: AgentConfig) -> str:
    """Read at each run, so that it can be changed without a restart."""
    if config.bmc_password_file is None:
        return os.environ.get(PASSWORD_VARIABLE, "")
    try:
        return config.bmc_password_file.read_text(encoding="utf-8-sig").rstrip("\r\n")
    except OSError as error:
        raise CannotRun(f"cannot read {config.bmc_password_file}: {error.strerror}") from None
    except UnicodeError:  # whose message would quote a part of the password
        raise CannotRun(f"{config.bmc_password_file} is not UTF-8 text") from None
