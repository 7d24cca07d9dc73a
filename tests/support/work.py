"""Counting the work that a piece of code does, which unlike its time does not depend on the machine."""

import sys


def lines_run(function, *arguments):
    """Call a function, and give how many lines of Python that ran on this thread, with its result."""
    count = 0

    def trace(_frame, event, _argument):
        nonlocal count
        if event == "line":
            count += 1
        return trace

    earlier = sys.gettrace()
    sys.settrace(trace)
    try:
        result = function(*arguments)
    finally:
        sys.settrace(earlier)
    return count, result
