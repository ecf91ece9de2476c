"""What an adapter implements, and how the aggregator's configuration finds it."""

from collections.abc import Callable
from importlib.metadata import entry_points
from typing import Protocol

from nodemend.config import AggregatorConfig
from nodemend.errors import ConfigError
from nodemend.v1.cluster_pb2 import Node


class Publisher(Protocol):
    """Mirrors the fault state outward.

    `publish` and `withdraw` only take note and return at once, so that a slow outside system delays nothing else.
    Every stored node is published once before `run` starts.
    """

    def publish(self, node: Node, *, refresh: bool) -> None:
        """The node's whole present state, which must not be modified. With `refresh`, write it even if unchanged."""

    def withdraw(self, name: str) -> None:
        """The node is forgotten: remove what was written for it."""

    def problems(self) -> list[str]:
        """What keeps it from working right now, in words for the operator."""

    async def run(self) -> None:
        """Does the writing, with its own retries, until cancelled. An exception stops the aggregator."""


PublisherFactory = Callable[[AggregatorConfig], Publisher]


def configured_publishers(config: AggregatorConfig) -> list[PublisherFactory]:
    """The factory of each publisher that the configuration names. Others are never even imported."""
    names = [*(["kubernetes"] if config.kubernetes is not None else []), *config.publishers]
    installed = entry_points(group="nodemend.publishers")
    for name in config.publishers:
        if name == "kubernetes":
            raise ConfigError("publishers.kubernetes: this publisher is configured by the top-level key `kubernetes`")
        if name not in installed.names:
            raise ConfigError(f"publishers.{name}: no installed package offers this publisher")
    return [installed[name].load() for name in names]
