"""Shamir's scheme: points on a polynomial, of which any `needed` give its secret, and fewer give nothing."""

from collections.abc import Mapping, Sequence

PRIME = 2**255 - 19


def point_on(coefficients: Sequence[int], x: int) -> int:
    """The first coefficient is the secret, so `x` is never 0."""
    y = 0
    for coefficient in reversed(coefficients):
        y = (y * x + coefficient) % PRIME
    return y


def secret_of(points: Mapping[int, int]) -> int:
    secret = 0
    for x, y in points.items():
        above = below = 1
        for other in points.keys() - {x}:
            above, below = above * other, below * (other - x)
        secret += y * above * pow(below, -1, PRIME)
    return secret % PRIME
