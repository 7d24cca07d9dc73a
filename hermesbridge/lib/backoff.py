"""How long to wait before trying something again."""


def backoff(attempt: int, cap: float) -> float:
    """Seconds to wait after this attempt, counted from 0: one, then twice as long each time, up to the cap."""
    return min(2.0 ** min(attempt, 30), cap)
