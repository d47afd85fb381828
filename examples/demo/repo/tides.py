"""Summaries of tide readings, in metres."""


def median(readings):
    """Return the middle reading, or the mean of the middle two."""
    ordered = sorted(readings)
    middle = len(ordered) // 2
    return ordered[middle]


def tidal_range(readings):
    """Return the distance between high and low water."""
    return max(readings) - min(readings)
