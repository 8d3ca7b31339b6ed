"""Test an app that uses warmer, with no Redis and no workers.

Inside a sandbox every reader of the process, those made at import included, starts empty and keeps its
values in memory. `warmer.testing.pytest` and `warmer.testing.django` put a whole run in sandboxes.
"""

from warmer.testing.origins import SimulatedOutage
from warmer.testing.runs import sandbox_process
from warmer.testing.sandboxes import Sandbox, current, sandbox

__all__ = ["Sandbox", "SimulatedOutage", "current", "sandbox", "sandbox_process"]
