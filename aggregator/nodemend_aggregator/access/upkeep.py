"""Renews nodes' certificates, flags those that are running out, and frees the names of nodes that are forgotten."""

import asyncio
import contextlib
import logging
import time
import weakref
from collections.abc import Mapping

from nodemend import certificates
from nodemend.errors import NodemendError
from nodemend.v1.agent_pb2 import Command, RenewCommand
from nodemend_aggregator.access.issuer import Issuer
from nodemend_aggregator.access.registry import Entries, Registry, amended
from nodemend_aggregator.fleet import Fleet
from nodemend_aggregator.link import Link, NoAnswer
from nodemend_aggregator.settings import Settings
from nodemend_aggregator.store.store import StoreError

log = logging.getLogger(__name__)
RENEWALS = 50  # in a round, since a fleet that was enrolled together is due together
TRIES = 30  # over a certificate's life: ten of them after its renewal is due


class Upkeep:
    def __init__(
        self, fleet: Fleet, links: Mapping[str, Link], registry: Registry, issuer: Issuer, settings: Settings
    ) -> None:
        self._fleet = fleet
        self._links = links
        self._registry = registry
        self._issuer = issuer
        self._settings = settings
        self._next_try: weakref.WeakKeyDictionary[Link, float] = weakref.WeakKeyDictionary()
        self._forgotten: set[str] = set()

    async def run(self) -> None:
        with self._fleet.listening(self._changed):
            while True:
                for name in list(self._fleet.records):
                    self._changed(name)
                due = [link for link in self._links.values() if self._is_due(link)]
                await asyncio.gather(self._release_names(), *map(self._renew, due[:RENEWALS]))
                await asyncio.sleep(min(10, self._settings.intervals.heartbeat))

    def _changed(self, name: str) -> None:
        if (record := self._fleet.records.get(name)) is None:
            self._forgotten.add(name)
            return
        facts, presence = record.certificate, self._fleet.presence[name]
        ending = bool(
            facts.serial and (certificates.expiry_warning(facts, time.time()) or self._registry.is_revoked(facts))
        )
        if ending != presence.expiring:
            presence.expiring = ending
            self._fleet.announce(name)

    def _is_due(self, link: Link) -> bool:
        facts = link.caller.certificate
        return bool(facts and time.time() >= max(certificates.renewal_time(facts), self._next_try.get(link, 0)))

    async def _renew(self, link: Link) -> None:
        facts, name = link.caller.certificate, link.hello.node
        assert facts
        self._next_try[link] = time.time() + min(3600, (facts.expire_time.seconds - facts.start_time.seconds) / TRIES)
        try:
            if chain := await self._issuer.renewal(link.caller):
                with contextlib.suppress(NoAnswer):  # it connects again at once, which shows whether it took it
                    await link.ask(Command(renew=RenewCommand(chain=chain)))
        except NodemendError as error:
            log.warning("cannot renew the certificate of %s: %s", name, error, extra={"node": name})

    async def _release_names(self) -> None:
        """Its certificate stays good until the name is enrolled again, since the node may yet come back."""
        names, self._forgotten = self._forgotten, set()

        def decide() -> Entries:
            gone = names - self._fleet.records.keys()
            return Entries([amended(each, released=True) for name in gone for each in self._registry.of_node(name)])

        try:
            await self._registry.change(decide)
        except StoreError:
            self._forgotten |= names
