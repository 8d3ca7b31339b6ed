"""Keeping keys warm: resolving key sets, opening events, draining the queues. Knows nothing of Celery."""

from warmer.warming.dispatcher import Dispatcher
from warmer.warming.lookout import Nudge
from warmer.warming.warmer import Warmer

__all__ = ["Dispatcher", "Nudge", "Warmer"]
