"""What happens because time passed and nothing was said: an agent is silent, or a maintenance or a mark ends."""

import asyncio
import functools
import logging
from collections.abc import Container, Iterable, Mapping
from datetime import UTC, datetime

from nodemend.transport import PING_SECONDS, RECONNECT_SECONDS
from nodemend_aggregator import records
from nodemend_aggregator.fleet import Fleet
from nodemend_aggregator.link import Link
from nodemend_aggregator.presence import Presence, contest_seconds
from nodemend_aggregator.settings import Settings

log = logging.getLogger(__name__)
CROWD = 20  # new streams between two looks


async def watch_timeouts(fleet: Fleet, settings: Settings, linked: Mapping[str, Link]) -> None:
    loop = asyncio.get_running_loop()
    settings.make_room_for(len(fleet.records))
    # Agents may be at the top of their backoff when we come back, or have yet to notice that a leader is frozen.
    needed = 1.5 * settings.reconnect + (PING_SECONDS if settings.config.database else 0)
    _give_time(fleet.presence.values(), loop.time() + max(settings.intervals.silence, needed))
    for presence in fleet.presence.values():
        presence.contested_until = loop.time() + contest_seconds(settings.intervals, settings.reconnect)
    awaited = list(fleet.presence.values())
    while True:
        pause = min(1.0, settings.intervals.heartbeat / 2)
        expected, streams = loop.time() + pause, len(linked)
        await asyncio.sleep(pause)
        if loop.time() - expected > settings.intervals.heartbeat:
            # We were frozen, and the heartbeats are waiting in the sockets. The agents were not silent.
            _give_time(fleet.presence.values(), loop.time() + settings.intervals.silence)
        if len(linked) - streams >= CROWD:  # other agents, and heartbeats, may be queueing behind them
            _give_time(fleet.presence.values(), loop.time() + 1.5 * RECONNECT_SECONDS)
        before, awaited = len(awaited), [presence for presence in awaited if presence.restored]
        if len(awaited) < before and settings.spreads:  # they are still taking their turns
            _give_time(awaited, loop.time() + needed)
        if settings.make_room_for(len(fleet.records)):
            for link in list(linked.values()):
                link.send(settings.welcome)
        _expire(fleet, linked, loop.time())
        fleet.probe_store()


def _give_time(presences: Iterable[Presence], until: float) -> None:
    for presence in presences:
        presence.silent_at = max(presence.silent_at, until)


def _expire(fleet: Fleet, linked: Container[str], now: float) -> None:
    wall = datetime.now(UTC)
    second = wall.timestamp()
    for name, presence in list(fleet.presence.items()):
        record = fleet.records.get(name)
        if record is None:  # forgotten, or it never got as far as a report
            if name not in linked:
                del fleet.presence[name]
            continue
        if presence.restored and now >= presence.silent_at:
            presence.restored = False
            fleet.announce(name)
        if not presence.silent and now >= presence.silent_at:
            log.warning("%s: its agent is silent", name, extra={"node": name})
            presence.silent = True
            fleet.announce(name)
            fleet.edit_later(name)
        if presence.throttled_until is not None and now >= presence.throttled_until:
            presence.throttled_until = None
            fleet.announce(name)
        if record.HasField("rival") and now >= presence.contested_until:
            fleet.edit_later(name, functools.partial(records.contest, rival=None))
        if record.HasField("maintenance_end_time") and record.maintenance_end_time.seconds <= second:
            fleet.edit_later(name, functools.partial(records.end_maintenance, now=wall))
