"""How long the host has been up."""

from pathlib import Path


def uptime(host_root: Path) -> float | None:
    try:
        return float((host_root / "proc/uptime").read_text().partition(" ")[0])
    except (OSError, ValueError):
        return None


def is_young(host_root: Path, grace: float) -> bool:
    """Whether drivers may still be loading and links training."""
    seconds = uptime(host_root)
    return seconds is not None and seconds < grace
