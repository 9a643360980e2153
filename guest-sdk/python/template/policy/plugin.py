"""Under pressure, drops background messages that have waited too long."""

from dataclasses import dataclass

from weir_sdk import Decision, Drop, Level, Message, Pressure, Priority, Run, policy


@dataclass
class Settings:
    """The pipeline's `settings` in weir.toml."""

    max_late_seconds: float = 60


@policy(settings=Settings)
def decide(settings: Settings, pressure: Pressure, message: Message) -> Decision:
    is_late = pressure.lateness(message).total_seconds() > settings.max_late_seconds
    if pressure.level > Level.GREEN and message.priority == Priority.BACKGROUND and is_late:
        return Drop("too late to matter")
    return Run()
