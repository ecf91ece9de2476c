"""Plays the cards. Mishaps overlap, but a victim has one at a time."""

import collections
import contextlib
import logging
import threading
import time
from collections.abc import Callable, Iterator, Sequence

from benchmarks.chaos.deck import ROUND, Card
from benchmarks.chaos.evidence import Blow
from benchmarks.chaos.lab import Lab
from benchmarks.chaos.victims import Victim
from benchmarks.chaos.witness import Witness
from tests.support.proxy import Proxy

log = logging.getLogger(__name__)


class Mishaps:
    def __init__(self, lab: Lab, witness: Witness, spawn: Callable[..., object], over: threading.Event) -> None:
        self.blows: list[Blow] = []
        self.busy: set[Victim] = set()
        self._lab, self._witness, self._spawn, self._over = lab, witness, spawn, over
        self._cuts: collections.Counter[Proxy] = collections.Counter()
        self._lock = threading.Lock()

    def play(self, cards: Sequence[Card], agents: Callable[[], list[Victim]], wait: Callable[[float], None]) -> None:
        """A card whose victim is down, or has no such role just now, lets the others in its hand go first."""
        for first in range(0, len(cards), len(ROUND)):
            hand = list(cards[first : first + len(ROUND)])
            while hand:
                playable = ((card, victim) for card in hand if (victim := self._victim(card, agents())))
                card, victim = next(playable, (None, None))
                if card and victim:
                    hand.remove(card)
                    self.busy.add(victim)
                    self._spawn(self._strike, card, victim)
                wait(card.pause if card else 0.1)

    def _victim(self, card: Card, agents: list[Victim]) -> Victim | None:
        lab = self._lab
        victims = {"agent": agents, "database": [lab.database], "apiserver": [lab.apiserver]}.get(card.target)
        if victims is None:
            victims = [lab.aggregators[member] for member, role in self._witness.roles.items() if role == card.target]
        free = [victim for victim in victims if victim not in self.busy]
        return free[int(card.choice * len(free))] if free else None

    def _strike(self, card: Card, victim: Victim) -> None:
        wires = victim.wires()
        if card.target in ("leader", "standby") and card.choice < 0.5:
            wires = wires[:1]  # it loses only the database, and could still act
        began = time.time()
        log.info("%s of %s (%s) for %.1f s", card.harm, victim.name, card.target, card.seconds)
        with self._cut(wires) if card.harm == "partition" else _harmed(victim, card.harm):
            self._over.wait(card.seconds)
        self.blows.append(Blow(card.target, card.harm, began, time.time()))
        # Long enough for the witness to notice a change of role.
        while not self._over.wait(0.5) and not victim.answers():
            pass
        log.info("%s is back", victim.name)
        self.busy.remove(victim)

    @contextlib.contextmanager
    def _cut(self, wires: Sequence[Proxy]) -> Iterator[None]:
        """A wire has two ends, and either may be cut off."""
        with self._lock:
            self._cuts.update(wires)
            for wire in wires:
                wire.cut()
        try:
            yield
        finally:
            with self._lock:
                self._cuts.subtract(wires)
                for wire in wires:
                    if not self._cuts[wire]:
                        wire.mend()


@contextlib.contextmanager
def _harmed(victim: Victim, harm: str) -> Iterator[None]:
    do, undo = {"kill": (victim.kill, victim.revive), "freeze": (victim.freeze, victim.thaw)}[harm]
    try:
        do()
        yield
    finally:
        undo()
