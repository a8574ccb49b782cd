"""Whole-number arithmetic."""


def ceil_div(dividend: int, divisor: int) -> int:
    return (dividend + divisor - 1) // divisor


def round_up(number: int, step: int) -> int:
    return ceil_div(number, step) * step
