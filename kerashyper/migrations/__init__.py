"""All that knows of older format versions. What it leaves in a `Reader` is as today's version would hold it.

`upgrade_manifest` comes first. The others are given a new state of the saved shape, to name and fill old arrays by.
"""

from kerashyper.migrations import modules
from kerashyper.migrations.agents import upgrade_agent, upgrade_agent_manifest
from kerashyper.migrations.bandits import upgrade_bandit, upgrade_bandit_manifest
from kerashyper.runtime.archive import Reader

__all__ = ["modules", "upgrade_agent", "upgrade_bandit", "upgrade_manifest"]


def upgrade_manifest(reader: Reader) -> None:
    """A second call changes nothing."""
    if "inputs" in reader.manifest["fitted"]:
        upgrade_bandit_manifest(reader)
    else:
        upgrade_agent_manifest(reader)
