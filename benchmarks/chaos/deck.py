"""Which mishaps a seed stands for. What they interrupt is up to the machine's timing."""

import itertools
import random
from typing import NamedTuple

LEASE = 2.0
TARGETS = ("agent", "leader", "standby", "database", "apiserver")
HARMS = ("kill", "freeze", "partition")
COMBINATIONS = list(itertools.product(TARGETS, HARMS))
ROUND = [*COMBINATIONS, *(("agent", harm) for harm in HARMS)]  # twice for the agents, since they are many
OPENING = ("leader", "kill")


class Card(NamedTuple):
    target: str
    harm: str
    seconds: float
    pause: float  # from its beginning to that of the next one
    choice: float  # from 0 to 1: which agent, or how much of an aggregator's network


def deal(seed: int, count: int, pace: float, longest: float) -> list[Card]:
    """Each round has every combination. One that is shorter than the lease in one round is longer in the next."""
    dice = random.Random(seed)
    parities = [dice.randrange(2) for _ in ROUND]
    cards: list[Card] = []
    for number in range(-(-count // len(ROUND))):
        hand = []
        for (target, harm), parity in zip(ROUND, parities, strict=True):
            low, high = (1.25 * LEASE, longest) if (number + parity) % 2 else (0.1 * LEASE, 0.75 * LEASE)
            hand.append(Card(target, harm, dice.uniform(low, high), dice.uniform(0, 2 * pace), dice.random()))
        dice.shuffle(hand)
        cards += hand if number else sorted(hand, key=lambda card: card[:2] != OPENING)
    return cards[:count]
