"""Every kind of finding, with the part of a node that it is about."""

import enum


class Area(enum.Enum):
    GPU = "gpu"
    HARDWARE = "hardware"
    STORAGE = "storage"
    NETWORK = "network"
    HOST = "host"


KINDS = {
    "xid": Area.GPU,
    "sxid": Area.GPU,
    "gpu-off-bus": Area.GPU,
    "gpu-init": Area.GPU,
    "mce": Area.HARDWARE,
    "edac": Area.HARDWARE,
    "pcie-aer": Area.HARDWARE,
    "ibmc": Area.HARDWARE,
    "disk-io": Area.STORAGE,
    "fs-error": Area.STORAGE,
    "fs-readonly": Area.STORAGE,
    "disk-space": Area.STORAGE,
    "inodes": Area.STORAGE,
    "boot-disk": Area.STORAGE,
    "dpc": Area.STORAGE,
    "nic": Area.NETWORK,
    "link": Area.NETWORK,
    "hung-task": Area.HOST,
    "oom": Area.HOST,
    "memory": Area.HOST,
    "pressure": Area.HOST,
    "data-loss": Area.HOST,
}


def area(kind: str) -> Area:
    """A newer agent may report a kind that is not listed here."""
    return KINDS.get(kind, Area.HOST)
