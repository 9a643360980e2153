"""The parts of `weir_sdk.build`. None of them runs in a component."""

from pathlib import Path

SDK = Path(__file__).resolve().parent.parent


class BuildError(Exception):
    """Its text is all that the user sees."""
