"""The settings of neural agents, their schedules, and the presets."""

from kerashyper.settings.fields import Settings
from kerashyper.settings.presets import Preset
from kerashyper.settings.schedules import Schedule

__all__ = ["Preset", "Schedule", "Settings"]
