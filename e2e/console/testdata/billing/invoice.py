def split(cents, parts):
    """Split an amount into nearly equal shares."""
    return [cents // parts] * parts
