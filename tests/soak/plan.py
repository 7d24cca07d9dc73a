"""How much of everything a run does."""

import os
import random
from dataclasses import dataclass

CLIENTS = 200
SEED = os.environ.get("SOAK_SEED") or "1"


@dataclass(frozen=True)
class Plan:
    rounds: int
    """Of each client in the crowd."""
    askers: int
    senders: int
    spawners: int
    builders: int
    delegators: int
    random_kills: int
    undo_kills: int
    kills_in_each_call: int
    starting_kills: int
    sending_kills: int
    longest_life: int
    """The most calls that a server answers before its kill. In seconds, a slow machine would get nothing done."""
    kinds_of_disk: int
    rooms: tuple[int, ...]
    """The bytes left on a full disk. With some, a write fails part of the way through."""


LONG = Plan(
    rounds=10,
    askers=20,
    senders=4,
    spawners=1,
    builders=6,
    delegators=3,
    random_kills=26,
    undo_kills=8,
    kills_in_each_call=5,
    starting_kills=10,
    sending_kills=5,
    longest_life=150,
    kinds_of_disk=2,
    rooms=(0, 4096, 16384, 32768, 36864, 40960, 65536, 98304, 131072, 196608, 0),
)
SHORT = Plan(
    rounds=1,
    askers=2,
    senders=1,
    spawners=0,
    builders=3,
    delegators=1,
    random_kills=1,
    undo_kills=0,
    kills_in_each_call=0,
    starting_kills=0,
    sending_kills=0,
    longest_life=30,
    kinds_of_disk=1,
    rooms=(8192,),
)
PLAN = LONG if os.environ.get("SOAK") == "long" else SHORT


def dice(name):
    """Each user of chance has its own, so that threads cannot change one another's choices."""
    return random.Random(f"{SEED} {name}")
