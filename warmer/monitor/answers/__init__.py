"""Answers to an operator's questions about one cache: which keys lead it, and whether warming it pays.

They serve `warmer top`, `warmer report` and the Caches page.
Each function takes a runtime that has had a heartbeat and the cache's name, which need not be in the
schedule. Each blocks, and raises RedisUnavailable.
"""

from warmer.monitor.answers.minutes import Minute, last_hour
from warmer.monitor.answers.payoff import Report, report
from warmer.monitor.answers.top_keys import MEASURES, Top, top

__all__ = ["MEASURES", "Minute", "Report", "Top", "last_hour", "report", "top"]
