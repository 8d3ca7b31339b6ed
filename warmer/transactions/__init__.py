"""Tells what a load did in its caller's database transactions, for Django and SQLAlchemy.

Hooks in each ORM keep a `Transaction` for every open transaction of the process, because a caller
writes before it calls. While a load runs, they also report the transactions and sessions that it
touches to its `Usage`, which they find through a context variable.

The hooks only listen. Asking the server whether it has written would see more, but a query of ours
could fail and abort the app's transaction. So writes are told from the text of each statement.
"""

from warmer.transactions.django.lending import leads_to_callers_connections, lend_test_connections
from warmer.transactions.django.tenants import active_schema
from warmer.transactions.holdings import Holding, holding, open_transactions
from warmer.transactions.hooks import install
from warmer.transactions.sandbox import ignoring_open
from warmer.transactions.transaction import Transaction
from warmer.transactions.usage import Usage, watch

__all__ = [
    "Holding",
    "Transaction",
    "Usage",
    "active_schema",
    "holding",
    "ignoring_open",
    "install",
    "leads_to_callers_connections",
    "lend_test_connections",
    "open_transactions",
    "watch",
]
