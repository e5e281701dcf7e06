"""Benchmarks, run by `make bench`. Each module is a script."""


def report(measure, value, unit="", *, at_most=None, at_least=None):
    """Print one figure, and how it stands to its target if it has one."""
    verdict = ""
    if at_most is not None:
        verdict = f"{'met' if value <= at_most else 'MISSED'}: at most {at_most:,}"
    elif at_least is not None:
        verdict = f"{'met' if value >= at_least else 'MISSED'}: at least {at_least:,}"
    shown = f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}"
    print(f"{measure:<68} {shown:>11} {unit:<9} {verdict}".rstrip(), flush=True)
