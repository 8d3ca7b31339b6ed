"""Production and the sandbox behind one interface, so that a scenario can run in both."""

import contextlib
import math

import warmer
import warmer.testing
from tests.support import apart
from warmer.config import parse_duration
from warmer.store import entry

# For a ttl of an hour, whatever the jitter.
NEAR_EXPIRY, EXPIRED = "53m", "90m"


class Production(contextlib.ExitStack):
    def __init__(self, server):
        super().__init__()
        self.server = server
        self.reader = self.another_process()

    def another_process(self):
        """A reader that shares nothing with the others but Redis."""
        return self.enter_context(apart(warmer.Reader(redis=self.server.url)))

    def advance(self, duration):
        """Ages Redis's entries, and drops the local copies of `reader`. Other processes keep theirs."""
        self.reader.close()
        with self.server.client() as client:
            for name in client.keys("*:v:*"):
                client.set(name, _aged(client.get(name), parse_duration(duration)), keepttl=True)


class Sandboxed(contextlib.ExitStack):
    def __init__(self, server):
        super().__init__()
        self.advance = self.enter_context(warmer.testing.sandbox()).advance
        self.reader = self.enter_context(warmer.Reader(redis=server.url))


def _aged(raw, seconds):
    definition, stamp = raw[1:7], raw[7:15]
    old = entry.unpack(raw, definition, stamp, math.inf)
    times = {name: getattr(old, name) - seconds for name in ("loaded_at", "as_of", "expires_at")}
    return entry.pack(old._replace(**times), definition, stamp)
