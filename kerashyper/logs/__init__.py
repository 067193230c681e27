"""Logs of past decisions: reading them, and estimating a policy's return from one."""

from kerashyper.logs.log import Log
from kerashyper.logs.valuing import estimate_return

__all__ = ["Log", "estimate_return"]
