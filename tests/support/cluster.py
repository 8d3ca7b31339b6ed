"""A real Redis Cluster of three primaries."""

import redis
from redis.crc import REDIS_CLUSTER_HASH_SLOTS as SLOTS
from redis.crc import key_slot

from tests.support.process import Service, wait_until
from tests.support.redis_server import RedisServer


def _cluster(server, *words):
    return server.admin.execute_command("CLUSTER", *words)


class Cluster(Service):
    """`replicas` is for each primary. `servers` starts with the three first primaries."""

    def __init__(self, *, replicas=0, node_timeout=2.0, config=None, **server_options):
        self._replicas, self._options = replicas, server_options
        self._config = {
            "cluster-enabled": "yes",
            "cluster-require-full-coverage": "no",
            "cluster-node-timeout": int(node_timeout * 1000),
            "cluster-replica-validity-factor": 0,
            "cluster-allow-replica-migration": "no",
        } | (config or {})

    def _open(self):
        self.servers = [
            self._stack.enter_context(RedisServer(config=self._config, **self._options))
            for _ in range(3 * (1 + self._replicas))
        ]
        self._ids = {server: _cluster(server, "MYID") for server in self.servers}
        for index, server in enumerate(self.servers[:3]):
            _cluster(server, "SET-CONFIG-EPOCH", index + 1)
            _cluster(server, "ADDSLOTS", *range(SLOTS * index // 3, SLOTS * (index + 1) // 3))
        for index, server in enumerate(self.servers):
            for other in self.servers[:index]:
                _cluster(server, "MEET", other.host, other.port)
        self._wait_for_all(lambda nodes: all(each in nodes for each in self._ids.values()), "nodes to meet")
        for index, replica in enumerate(self.servers[3:]):
            _cluster(replica, "REPLICATE", self._ids[self.servers[index % 3]])
        for replica in self.servers[3:]:
            replica.wait_for_sync()
        self._wait_for_all(lambda nodes: nodes.count("slave") == 3 * self._replicas, "replicas to be known")
        wait_until(self.healthy, 30, "the cluster to serve every slot")

    def _running(self):
        return [server for server in self.servers if server.process.running]

    def _wait_for_all(self, condition, what):
        wait_until(lambda: all(condition(_cluster(server, "NODES")) for server in self.servers), 30, what)

    def healthy(self):
        """Whether every running node sees every slot served."""
        reports = [_cluster(server, "INFO") for server in self._running()]
        return all("cluster_state:ok" in each and f"cluster_slots_ok:{SLOTS}" in each for each in reports)

    @property
    def setting(self):
        return {"cluster": [server.address for server in self.servers[:3]]} | self.servers[0].access

    def client(self, **options):
        seed = self._running()[0]
        client = redis.RedisCluster(seed.host, seed.port, **seed.client_options | options)
        return self._stack.enter_context(client)

    @staticmethod
    def slot(key):
        return key_slot(key.encode() if isinstance(key, str) else key)

    def owner(self, key):
        """The primary of a key, or of a slot number. Ask before freezing a node."""
        slot = key if isinstance(key, int) else self.slot(key)
        ranges = _cluster(self._running()[0], "SLOTS")
        node_id = next(primary[2] for first, last, primary, *_ in ranges if first <= slot <= last)
        return next(server for server in self.servers if self._ids[server] == node_id)

    def move_slot(self, slot, to, *, midway=None):
        """Migrates a slot and its keys to the primary `to`. Calls `midway` once one key has moved."""
        source = self.owner(slot)
        if source is to:
            return
        _cluster(to, "SETSLOT", slot, "IMPORTING", self._ids[source])
        _cluster(source, "SETSLOT", slot, "MIGRATING", self._ids[to])
        login = ("AUTH2", to.username or "default", to.password) if to.password else ()
        with source.client() as raw:

            def move(count):
                if keys := raw.execute_command("CLUSTER", "GETKEYSINSLOT", slot, count):
                    raw.execute_command("MIGRATE", to.host, to.port, "", 0, 5000, *login, "KEYS", *keys)
                return keys

            if midway:
                move(1)
                midway()
            while move(500):
                pass
        for server in dict.fromkeys([to, source, *self._running()]):
            if server.admin.role()[0] == "master":
                _cluster(server, "SETSLOT", slot, "NODE", self._ids[to])
