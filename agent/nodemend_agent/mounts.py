"""The host's mounted file systems."""

import os
import re
import time
from pathlib import Path
from typing import NamedTuple


class Mount(NamedTuple):
    device: str  # major:minor
    point: str
    type: str


def read(host_root: Path) -> list[Mount]:
    """Init's mounts, since the agent may have a mount namespace of its own. None when init is hidden from us."""
    try:
        text = os.fsdecode((host_root / "proc/1/mountinfo").read_bytes())
    except (FileNotFoundError, PermissionError):
        return []
    mounts = []
    for line in filter(None, text.split("\n")):
        fields = line.split(" ")
        point = re.sub(r"\\([0-7]{3})", lambda octal: chr(int(octal[1], 8)), fields[4])
        mounts.append(Mount(fields[2], point, fields[fields.index("-", 6) + 1]))
    return mounts


def belongs_to_pod(mount: Mount) -> bool:
    return bool(re.search(r"/pods/[^/]+/volume|/plugins/kubernetes\.io/", mount.point))


class PodVolumes:
    """The block devices, by kernel name, that are mounted for pods and for nothing else."""

    def __init__(self, host_root: Path) -> None:
        self._host_root = host_root
        self._mounts: list[Mount] = []
        self._fresh_until = 0.0

    def __contains__(self, name: str) -> bool:
        try:
            device = (self._host_root / "sys/class/block" / name / "dev").read_text().strip()
            if time.monotonic() >= self._fresh_until:  # a node has thousands of mounts, and lines come in storms
                self._mounts, self._fresh_until = read(self._host_root), time.monotonic() + 1
        except OSError:
            return False
        places = [mount for mount in self._mounts if mount.device == device]
        return bool(places) and all(map(belongs_to_pod, places))
