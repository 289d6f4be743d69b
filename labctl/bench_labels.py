"""How every message, table and figure marks what is simulated."""


def bench_label(name: str, simulated: bool, *, loud: bool = False) -> str:
    """Returns a bench's name, marked if it is simulated: in capitals if `loud`, as headings have it."""
    if not simulated:
        return name
    return f"{name} (SIMULATED)" if loud else f"{name} (simulated)"
