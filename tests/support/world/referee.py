"""The safety rules, judged by what is true in the world. It never asks the planner what it thinks."""

import collections

from nodemend.adapters import Cordon, Readiness
from nodemend.policy import serious
from nodemend.v1 import fault_pb2 as pb
from nodemend.v1.cluster_pb2 import Node
from tests.support.world.adapters import WATCH_LAG
from tests.support.world.process import SILENCE_SECONDS

DAY = 86400
# No read can exclude what happens after it. What has been so for longer than this must have been noticed.
REACTION = 0.5
_PEOPLE = {"maintenance", "paused"}
_HARM = _PEOPLE | {"held", "not under our cordon", "not allowed", "scheduler away", "unheard since our start"}
FORBIDDEN = {
    "evict": _HARM | {"healthy", "a GPU job runs", "outage"},
    "stop": _HARM | {"healthy", "a GPU job runs", "outage"},
    "remove": _HARM - {"not allowed"} | {"running", "outage"},
    "delete": _HARM - {"not under our cordon"} | {"someone else's", "not gone for long", "outage"},
    "replace": _PEOPLE | {"held", "listed"},
    "cordon": {"scheduler away", "nobody wants it out"},
    "uncordon": {"scheduler away", "unproven"},
}


class Referee:
    def __init__(self, world):
        self._world, self._since, self.fouls = world, {}, []
        # By host. Faults that come before we can have noticed a person's uncordon may be waived, or not.
        self._waived, self._maybe_waived = collections.defaultdict(set), collections.defaultdict(set)
        self.asked = collections.defaultdict(int)  # how many repairs a person has asked for
        self.stopped = {}  # the boot that we ended, until the machine gets its start
        self._released, self._by_people, self._ended_boot = set(), set(), {}
        self._stops, self._replacements = collections.defaultdict(list), []

    def observe(self):
        struck = self._in_outage()
        facts = [(host, fact) for host in self._world.hosts.values() for fact in self._facts(host, host in struck)]
        self._since = {key: self._since.get(key, self._world.now) for key in facts}

    def ordered(self, verb, record):
        host = self._world.hosts.get(record.name)
        if verb == "recover":
            self.asked[host] += 1
        if verb in ("recover", "hold") and host:
            self._by_people.add(host)
        if verb == "release" and host:
            self._released.add(host)
            if not (record.recovery.phase or record.HasField("hold") or record.HasField("maintenance_end_time")):
                self._maybe_waived[host] |= {(fault.id, fault.start_time.ToNanoseconds()) for fault in record.faults}

    def was_released(self, host):
        return host in self._released or host.cordon != Cordon.OURS or self.asked[host]

    def called(self, verb, host):
        if verb in ("evict", "stop", "replace"):
            self._judge(verb, host)

    def done(self, verb, host):
        config, now = self._world.settings.config.recovery, self._world.now
        if verb in ("cordon", "uncordon", "remove", "delete"):
            self._judge(verb, host)
        if verb == "cordon":
            self._budget(host)
        elif verb == "uncordon":
            self._released.discard(host)
            self._ended_boot.pop(host, None)
        elif verb == "start":
            self.stopped.pop(host, None)
        elif verb == "stop":
            self.stopped[host] = self._ended_boot[host] = host.boot
            # Each stop after a healthy day starts afresh. The last one is the replacement's.
            stops = self._stops[host] = [*(time for time in self._stops[host] if now - time < DAY), now]
            self._require(len(stops) <= config.max_restarts + 1 + self.asked[host], host, "is stopped again and again")
        elif verb == "replace" and not self.asked[host]:
            self._replacements = [*(time for time in self._replacements if now - time < DAY - 3600), now]
            self._require(len(self._replacements) <= config.max_replacements_per_day, host, "is over the daily cap")

    def _require(self, holds, host, complaint):
        if not holds:
            self.fouls.append(f"{host.name} {complaint}, at {self._world.loop.time():.2f} s")

    def _judge(self, verb, host):
        self.observe()
        patience = REACTION + (WATCH_LAG if verb in ("cordon", "uncordon", "replace") else 0)
        for fact in sorted(FORBIDDEN[verb]):
            since = self._since.get((host, fact), self._world.now)
            self._require(self._world.now - since <= patience, host, f"got {verb}, although: {fact}")

    def _budget(self, host):
        config, hosts = self._world.settings.config.recovery, self._world.hosts.values()
        record = self._record(host)
        by_a_person = record.HasField("hold") or record.HasField("repair")
        self._by_people = self._by_people | {host} if by_a_person else self._by_people - {host}
        out = [h for h in hosts if (h is host or (h.cordon == Cordon.OURS and h.listed)) and h not in self._by_people]
        self._require(len(out) <= config.max_unavailable.of(len(hosts)), host, "is cordoned over the budget")
        zone = [h for h in hosts if h.labels == host.labels]
        if config.max_unavailable_per_domain and host.labels:
            within = len(set(out) & set(zone)) <= config.max_unavailable_per_domain.of(len(zone))
            self._require(within, host, "is cordoned over its domain's budget")

    def _record(self, host):
        return self._world.store.records.get(host.name) or Node()

    def _known_faults(self, host):
        """What its agent has got across, unless the scheduler has since seen it boot."""
        record = self._record(host)
        current = record.boot_id.startswith(host.uid) and int(record.boot_id.rpartition("-")[2]) >= host.posted_boot
        return serious(record.faults) if current else []

    def _in_outage(self):
        onsets = collections.defaultdict(dict)
        for other in self._world.hosts.values():
            excused = (
                other.maintenance or self._record(other).HasField("maintenance_end_time") or self._maybe_waived[other]
            )
            for fault in self._known_faults(other) if other.listed and other.speaks and not excused else ():
                onsets[fault.id][other] = fault.start_time.seconds
        bursts = [times for times in onsets.values() if max(times.values()) - min(times.values()) < 590]
        return {host for times in bursts if len(times) >= 5 for host in times}

    def _facts(self, host, in_outage):
        world, record, faults = self._world, self._record(host), self._known_faults(host)
        config, process = world.settings.config, world.process
        patience = {
            Readiness.NOT_READY: config.recovery.not_ready_after,
            Readiness.UNKNOWN: config.recovery.unknown_after,
        }
        seen_since = max(host.readiness_since, world.api_since)
        gone = host.readiness in patience and world.now - seen_since >= patience[host.readiness]
        asked, held = record.HasField("repair"), record.HasField("hold")
        urgent = record.repair.urgent or any(fault.level == pb.LEVEL_CRITICAL for fault in faults)
        heard = bool(process and host.name in process.fleet.presence and process.fleet.presence[host.name].connected)
        episodes = {(fault.id, fault.start_time.ToNanoseconds()) for fault in faults}
        overruled = host.marked and host.cordon != Cordon.OURS
        if overruled and (host, "overruled") not in self._since:
            self._waived[host] |= episodes
        if overruled or record.recovery.HasField("release"):
            self._maybe_waived[host] |= episodes
        sick, clean = gone or episodes - self._waived[host], episodes <= self._maybe_waived[host]
        maintained = (host.listed and host.maintenance) or record.HasField("maintenance_end_time")
        allowed = config.mode == "enforce" and host.name != "head"
        well = heard and clean and host.readiness == Readiness.READY and self._ended_boot.get(host) != host.boot
        facts = {
            "overruled": overruled,
            "healthy": not (sick or asked),
            "a GPU job runs": any(name.startswith("train") for name in host.processes)
            and not urgent
            and (heard or not gone),
            "outage": not (asked or record.recovery.requested) and in_outage,
            "maintenance": maintained,
            "held": held,
            "paused": world.store.pause is not None,
            "not under our cordon": host.cordon != Cordon.OURS,
            "not allowed": not (allowed or asked),
            "scheduler away": not world.api,
            "unheard since our start": process
            and host.name not in process.heard
            and world.now < process.began + SILENCE_SECONDS - 1,
            "running": host.up and (heard or host.readiness == Readiness.READY),
            "someone else's": host.cordon == Cordon.THEIRS,
            "not gone for long": heard
            or host.readiness != Readiness.UNKNOWN
            or world.now - seen_since < (world.delete_after or 0),
            "listed": host.listed,
            "nobody wants it out": not held and (maintained or world.store.pause or not (asked or (sick and allowed))),
            "unproven": held or not (well or host in self._released or (not self._stops[host] and clean)),
        }
        return [fact for fact, true in facts.items() if true]
