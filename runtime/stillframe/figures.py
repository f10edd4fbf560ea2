"""How commands and reports write numbers. A figure that could not be measured is a dash."""


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def percent(rate: float | None, digits: int = 1) -> str:
    return "-" if rate is None else f"{rate:.{digits}%}"


def dollars(cost: float | None, least: float | None = None) -> str:
    """Write a cost in cents, or to four places under a dollar. In a column, the `least` cost decides that for all."""
    return "-" if cost is None else f"${cost:,.{2 if (cost if least is None else least) >= 1 else 4}f}"


def span(seconds: float) -> str:
    if seconds >= 3600:
        return f"{seconds / 3600:,.1f} h"
    return f"{seconds / 60:.0f} min" if seconds >= 180 else f"{seconds:.0f} s"
