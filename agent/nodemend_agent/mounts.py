"""The host's mounted file systems."""

import os
import re
import time
from pathlib import Path
from typing import NamedTuple

from nodemend_agent import sysfs
from nodemend_agent.checks.base import CannotRun


class Mount(NamedTuple):
    device: str  # major:minor
    point: str
    type: str
    source: str
    options: list[str]  # of the file system itself, not of this view of it


def read(host_root: Path) -> list[Mount]:
    """Init's mounts, since the agent may have a mount namespace of its own. Empty when init is hidden from us."""
    try:
        text = os.fsdecode((host_root / "proc/1/mountinfo").read_bytes())
    except (FileNotFoundError, PermissionError):
        return []
    mounts = []
    for line in filter(None, text.split("\n")):
        fields = line.split(" ")
        if "-" not in fields[6:-3]:
            raise CannotRun(f"init's mount table has a line that is not understood: {line}")
        point = re.sub(r"\\([0-7]{3})", lambda octal: chr(int(octal[1], 8)), fields[4])
        kind, source, options = fields[fields.index("-", 6) + 1 :][:3]
        mounts.append(Mount(fields[2], point, kind, source, options.split(",")))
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
        # A volume that was detached by force is gone from sysfs, but still mounted.
        device = sysfs.text(self._host_root / "sys/class/block" / name / "dev")
        try:
            if time.monotonic() >= self._fresh_until:  # a node has thousands of mounts, and lines come in storms
                self._mounts, self._fresh_until = read(self._host_root), time.monotonic() + 1
        except (OSError, CannotRun):
            return False
        places = [mount for mount in self._mounts if mount.device == device or mount.source == f"/dev/{name}"]
        return bool(places) and all(map(belongs_to_pod, places))
