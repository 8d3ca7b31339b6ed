"""An app whose loads fail, with the real Sentry SDK. It prints what that would send.

It is a process of its own, because the SDK patches the standard library for good.
"""

import contextlib
import json
import logging
import os
import sys

import sentry_sdk
from sentry_sdk.integrations.logging import LoggingIntegration

import warmer

sent = []


class Capture(sentry_sdk.Transport):
    def capture_envelope(self, envelope):
        sent.extend(item.payload.json for item in envelope.items if item.type == "event")


def connect(email, password):
    raise OSError(f"{email!r} is refused with {password}")


def profile(email):
    session = os.environ["SESSION"]
    try:
        connect(email, os.environ["PASSWORD"])
    except OSError as error:
        error.add_note(session)
        raise KeyError(email) from error


def main(redis, database):
    # Errors in the log are events by default until version 3, which has to be asked.
    asked = [LoggingIntegration(event_level=logging.ERROR)] if int(sentry_sdk.VERSION[0]) >= 3 else []
    sentry_sdk.init("http://public@127.0.0.1:9/1", transport=Capture, integrations=asked)
    cache = {"origin": "crm", "key": {"email": "str"}, "ttl": "1h", "python": profile}
    sql = {"origin": "db", "key": {"email": "str"}, "ttl": "1h", "sql": "SELECT 1 FROM gone WHERE a = :email"}
    origins = {
        "crm": {"url": f"http://app:{os.environ['PASSWORD']}@127.0.0.1:9"},
        "db": {"url": f"sqlite:///{database}"},
    }
    with warmer.Reader(
        redis=redis, origins=origins, caches={"one": cache, "two": cache, "sql": sql}
    ) as reader:
        for name in "sql", "one", "two":
            for number in range(12):
                with contextlib.suppress(warmer.Unavailable):
                    reader.cache(name).get(f"{number}{os.environ['EMAIL']}")
    print(json.dumps(sent))


if __name__ == "__main__":
    main(*sys.argv[1:])
