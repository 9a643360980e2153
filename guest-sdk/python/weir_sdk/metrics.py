"""The plugin's own metrics, which the host exports beside its own. Keywords are labels."""

from . import _host


def add(name: str, amount: float = 1, /, **labels: object) -> None:
    """Adds to a counter. The amount must not be negative."""
    _host.current.add(name, float(amount), _as_text(labels))


def observe(name: str, value: float, /, **labels: object) -> None:
    """Records one value in a histogram."""
    _host.current.observe(name, float(value), _as_text(labels))


def _as_text(labels: dict[str, object]) -> dict[str, str]:
    return {name: str(value) for name, value in labels.items()}
