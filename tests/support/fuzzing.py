"""What the fuzz tests share. `make fuzz` sets FUZZ_SCALE, for that many times the examples and for full-size floods."""

import os
import time
from contextlib import contextmanager

from hypothesis import HealthCheck, given, seed, settings
from hypothesis import strategies as st

SCALE = int(os.environ.get("FUZZ_SCALE", "1"))
SEED = int(os.environ.get("FUZZ_SEED", "1"))

FLOOD = 1_000_000 if SCALE > 1 else 70_000
"""Characters. A million is just under the bound on a body, a line and an imported file."""
QUICK_SECONDS = 10 if SCALE > 1 else 3
"""Of CPU, so a busy machine makes no difference. Quadratic work on a flood takes minutes."""

AWKWARD = [
    *("", " ", "\0", "\n", "\r", "\r\n", "\t", "\x1b", "\x85", "\xa0", "\u2028", "\ufeff", "\ud800", "\udcff"),
    *("é", "e\u0301", "İ", "😀", "²", "٣", "\\", '"', "'", "%", "{", "[", "-", "-1", "1e999", "9" * 20, "9" * 5000),
]
NUMBERS = [0, 1, -1, 2**31, 2**63, -(2**63) - 1, 10**400, -(10**400), 0.5, 1e308, float("inf"), float("nan")]


def fuzz(examples, **strategies):
    """Run a test on this many examples: the same ones each time."""
    limits = settings(
        max_examples=examples * SCALE, deadline=None, database=None, suppress_health_check=list(HealthCheck)
    )
    return lambda test: seed(SEED)(limits(given(**strategies)(test)))


def joined(pieces, most=8):
    return st.lists(st.sampled_from(pieces), max_size=most).map("".join)


def mutated(samples, pieces):
    """A sample in which a few places are cut, or given one of these pieces."""

    def mutate(text, splices):
        for place, cut, piece, at_line_start in splices:
            index = place % (len(text) + 1)
            index = text.rfind("\n", 0, index) + 1 if at_line_start else index
            text = text[:index] + piece + text[index + cut :]
        return text

    piece = st.sampled_from(pieces) | st.sampled_from(AWKWARD)
    splice = st.tuples(st.sampled_from(range(1000)), st.sampled_from([0, 0, 0, 1, 2, 7, 30]), piece, st.booleans())
    return st.builds(mutate, st.sampled_from(samples), st.lists(splice, min_size=1, max_size=4))


scalars = st.sampled_from([None, True, False, *NUMBERS]) | joined(["a", *AWKWARD], 3)
values = st.recursive(
    scalars,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(joined(AWKWARD, 2), inner, max_size=2),
    max_leaves=4,
)


def damaged(samples):
    """One of these JSON values, with a part or two of it replaced, removed or added."""

    def damage(tree, choice, value):
        keys = list(tree if isinstance(tree, dict) else range(len(tree)) if isinstance(tree, list) else ())
        choice, how = divmod(choice, 16)
        if not keys or how == 0:
            return value
        copy, key = tree.copy(), keys[choice % len(keys)]
        if how == 1:
            del copy[key]
        elif how == 2 and isinstance(tree, dict):
            copy[str(value)[:50]] = value
        else:
            copy[key] = damage(tree[key], choice // len(keys), value)
        return copy

    def damage_all(tree, changes):
        for route, value in changes:
            tree = damage(tree, route.getrandbits(64), value)
        return tree

    changes = st.lists(st.tuples(st.randoms(use_true_random=True), scalars | values), min_size=1, max_size=2)
    return st.builds(damage_all, st.sampled_from(samples), changes)


def flood(piece):
    return piece * (FLOOD // len(piece))


@contextmanager
def quickly(clock=time.process_time, seconds=QUICK_SECONDS):
    started = clock()
    yield
    assert clock() - started < seconds
