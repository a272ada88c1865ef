"""Sizes past which input is refused, before anything large is allocated."""

LIMITS = {
    "experts": 1024,
    "tree levels": 32,
    "columns": 20_000,
    "category levels": 5_000,
    "levels of a number in a formula": 100,
    "labels in an observation": 1_000_000,
    "classes": 5_000,
    "targets": 100,
    "members": 1_000,
    "weights in one model": 500_000_000,
    "second derivatives in one EM step": 50_000_000,
    "bytes in a model file": 8_000_000_000,
}


def check_limit(what: str, count: int, where: str = "") -> None:
    """Raise a ValueError if `count` is past the limit on `what`."""
    if count > LIMITS[what]:
        raise ValueError(f"Too many {what}{where}: {count:,}, and the limit is {LIMITS[what]:,}.")
