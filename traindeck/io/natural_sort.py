"""Sorts names by the numbers in them."""

import re


def make_natural_sort_key(name: str) -> list[tuple[float, str]]:
    """Return a sort key that puts 2 before 10, and img2 before img10."""
    if re.fullmatch(r"-?[0-9]+(\.[0-9]+)?", name):
        return [(-1, ""), (float(name), name)]
    parts = re.split(r"([0-9]+)", name)
    return [(float(part), part) if index % 2 else (-1, part.casefold()) for index, part in enumerate(parts)] + [
        (-2, name)
    ]
