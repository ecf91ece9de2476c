"""One run, from the first process to the last."""

import contextlib
import itertools
import random
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import httpx2

from benchmarks.chaos import judges
from benchmarks.chaos.deck import Card
from benchmarks.chaos.evidence import Evidence
from benchmarks.chaos.lab import Lab
from benchmarks.chaos.mishaps import Mishaps
from benchmarks.chaos.nodes import Closing, Node
from benchmarks.chaos.victims import Victim
from benchmarks.chaos.witness import Witness
from nodemend.client import ClientError
from nodemend.v1.recovery_pb2 import Recovery

HEALTHY, SICK = 2, 4  # nodes at a time
OPENING_SECONDS = 60.0  # at most, for which the second mishap waits
MEND_SECONDS = 180.0  # from the last mishap until every node has to be back. It is no speed target
QUIET_SECONDS = 3.0  # for which all must then stay well, so that a late action shows


class Run:
    def __init__(self, folder: Path, seed: int, stack: contextlib.ExitStack) -> None:
        self.mended_in = 0.0
        self._seed = seed
        self._calm, self._over = threading.Event(), threading.Event()
        self._failures: list[Exception] = []
        self._threads: list[threading.Thread] = []
        self._lab = Lab(folder, stack)
        stack.callback(self._close)
        self._witness = Witness(self._lab)
        self._mishaps = Mishaps(self._lab, self._witness, self._spawn, self._over)
        self._healthy: list[Node] = []
        self._sick: dict[int, Node] = {}

    def play(self, cards: Sequence[Card]) -> Evidence:
        lab = self._lab
        for member in lab.pair.members:
            self._spawn(self._witness.follow, member, self._over)
        for number in range(HEALTHY):
            self._healthy.append(lab.add_node(f"healthy-{number}"))
            self._healthy[-1].add_pod("work")
        self._until(lambda: set(self._witness.roles.values()) == {"leader", "standby"})
        for place in range(SICK):
            self._spawn(self._keep_sick, place, joined=False)
        self._open(cards[0])
        self._mishaps.play(cards[1:], self._agents, self._wait)
        self._calm.set()
        self._until(lambda: not self._mishaps.busy)
        return self._mend(len(cards))

    def recoveries(self) -> list[Recovery]:
        return self._lab.pair.ask(lambda client: list(client.recoveries()))

    def _open(self, card: Card) -> None:
        """So that even the shortest run has one leader begin a stop, and the other go on from it."""
        while not (stopping := [node for node in self._lab.nodes if node.is_being_stopped()]):
            self._wait(0.1)
        self._mishaps.play([card], self._agents, self._wait)
        deadline = time.monotonic() + OPENING_SECONDS
        self._until(lambda: len(stopping[0].ledger()) > 1 or time.monotonic() > deadline)

    def _mend(self, wanted: int) -> Evidence:
        began, well_since, evidence, problem = time.monotonic(), None, None, ""
        while well_since or time.monotonic() < began + MEND_SECONDS:
            try:
                evidence = self._witness.evidence(wanted, self._mishaps.blows, self._healthy)
                well = not any(judges.stranded_nodes(evidence))
            except (ClientError, httpx2.HTTPError) as error:
                well, problem = False, str(error)
            well_since = (well_since or time.monotonic()) if well else None
            if well_since and time.monotonic() > well_since + QUIET_SECONDS:
                break
            self._wait(1)
        if evidence is None:
            raise TimeoutError(f"{MEND_SECONDS:g} s after the last mishap: {problem}")
        self.mended_in = (well_since or time.monotonic()) - began
        return evidence

    def _keep_sick(self, place: int) -> None:
        for number in itertools.count(place, SICK):
            if self._calm.is_set():
                return
            self._sick[place] = node = self._lab.add_node(f"sick-{number}")
            node.fall_ill(number, random.Random(f"{self._seed} {number}"), self._calm)

    def _agents(self) -> list[Victim]:
        return [node.victim for node in [*self._healthy, *self._sick.values()] if node.up]

    def _spawn(self, work: Callable[..., None], *arguments: object, joined: bool = True) -> None:
        """One that is not joined ends with its node."""

        def guarded() -> None:
            try:
                with contextlib.suppress(Closing):
                    work(*arguments)
            except Exception as error:
                self._failures.append(error)

        thread = threading.Thread(target=guarded, daemon=True)
        if joined:
            self._threads.append(thread)
        thread.start()

    def _wait(self, seconds: float) -> None:
        time.sleep(seconds)
        if self._failures:
            raise self._failures[0]
        for victim in self._lab.victims():
            victim.keep_up()

    def _until(self, probe: Callable[[], bool]) -> None:
        while not probe():
            self._wait(0.1)

    def _close(self) -> None:
        """Each mishap is undone first, so that nothing is left frozen or is started later."""
        self._calm.set()
        self._over.set()
        for thread in self._threads:
            thread.join(60)
