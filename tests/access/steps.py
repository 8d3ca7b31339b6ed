"""What the tests of access share."""

from tests.support import wait_until


def reaches_redis(rig, **options):
    """A new reader, once it has stored a value and read it back from Redis."""
    cache = rig.cache(local=False, **options)
    wait_until(lambda: cache.set(1, "set") and cache.lookup(1).source == "redis")
    return cache


def hang_up(server, user=None):
    for kind in "normal", "pubsub":
        server.admin.client_kill_filter(_type=kind, user=user, skipme=True)


def connections(*servers):
    return sum(server.admin.info("stats")["total_connections_received"] for server in servers)
