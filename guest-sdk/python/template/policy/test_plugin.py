from plugin import decide
from weir_sdk import Drop, Level, Pressure, Priority, Run
from weir_sdk.testing import FakeHost, message


def decision(level, priority, late_ms):
    pressure = Pressure(level=level, now_ms=late_ms)
    return FakeHost().decide(decide, pressure, message(priority=priority, timestamp_ms=0))


def test_a_late_background_message_is_dropped_under_pressure():
    assert decision(Level.YELLOW, Priority.BACKGROUND, 61_000) == Drop("too late to matter")


def test_everything_else_runs():
    assert decision(Level.GREEN, Priority.BACKGROUND, 61_000) == Run()
    assert decision(Level.RED, Priority.NORMAL, 61_000) == Run()
    assert decision(Level.RED, Priority.BACKGROUND, 1_000) == Run()
