"""Every setting of a schedule. The parser and the JSON Schema both work from this table."""

from warmer.config import scalars as s
from warmer.config.addresses import (
    parse_broker_url,
    parse_nodes,
    parse_origin_url,
    parse_redis_url,
    parse_token_url,
    reread_redis_url,
    reread_url,
)
from warmer.config.nodes import Node
from warmer.config.shapes import Anything, Either, ListOf, Named, Record, Scalar, Setting
from warmer.keys import FIELD_TYPES

MAX_BATCH = 10_000
MAX_SHARDS = 1024

_STRING = {"type": "string"}
_DATA = Anything(Node.as_data)
_KEYS = ListOf(Anything(lambda node: node))  # read later, by the cache's key types
_HEADERS = Named(s.HEADER, s.HEADER_VALUE, "{Accept: application/json}")
_ORIGIN_URL = Scalar(parse_origin_url, _STRING, secret=True, rereading=reread_url)
_REDIS_URL = Scalar(parse_redis_url, _STRING, secret=True, rereading=reread_redis_url)


def _nodes(port: int) -> ListOf:
    return ListOf(Scalar(lambda value: parse_nodes(value, port), _STRING, secret=True))


TLS = Record(
    {
        "ca": Setting(s.TEXT, "File of the authorities to trust. Default: the system's."),
        "cert": Setting(s.TEXT, "File of the client's certificate."),
        "key": Setting(s.TEXT, "File of the client's private key."),
        "verify": Setting(s.SWITCH, "Whether to check the server's certificate and name. Default: true."),
        "check_hostname": Setting(s.SWITCH, "false checks the certificate, but not its name. Default: true."),
        "server_name": Setting(s.TEXT, "A name that the servers' certificates may have, beside their hosts."),
        "ca_path": Setting(s.TEXT, "Folder of the authorities to trust, with OpenSSL's hashed names."),
        "ca_data": Setting(s.TEXT, "The authorities to trust, as PEM text."),
        "key_password": Setting(s.PASSWORD, "The password of the client's private key."),
        "min_version": Setting(s.TLS_VERSION, "The oldest version of TLS to use: 1.2 or 1.3. Default: 1.2."),
        "ciphers": Setting(s.TEXT, "The ciphers of TLS 1.2, as OpenSSL lists them."),
    },
    "{ca: ca.pem}",
)

REDIS = Record(
    {
        "url": Setting(_REDIS_URL, "One server: redis://, rediss:// or unix://."),
        "sentinels": Setting(_nodes(26379), "The sentinels, as host:port."),
        "master": Setting(s.LABEL, "The name under which the sentinels watch the primary."),
        "cluster": Setting(_nodes(6379), "Some nodes of a Redis Cluster, as host:port."),
        "username": Setting(s.USERNAME, "The ACL user."),
        "password": Setting(s.PASSWORD, "The password of the data servers."),
        "credential_provider": Setting(
            s.OBJECT, "module:name of a redis-py credential provider, or of what makes one."
        ),
        "tls": Setting(Either(TLS, s.SWITCH), "true, or the files to use."),
        "db": Setting(s.count(0, 999_999_999), "The database's number. Default: 0."),
        "read_from": Setting(
            s.choice("primary", "replica"), "With Sentinel: replica prefers replicas, whose reads may lag."
        ),
        "sentinel_username": Setting(s.USERNAME, "The ACL user of the sentinels."),
        "sentinel_password": Setting(s.PASSWORD, "The password of the sentinels."),
        "shards": Setting(s.count(1, MAX_SHARDS), "On a cluster: the parts of each cache. Default: 32."),
    },
    "{url: 'redis://localhost'}",
)

BREAKER = Record(
    {
        "failures": Setting(s.count(1, 1_000_000), "Failures that it takes to open. Default: 5."),
        "failure_rate": Setting(s.SHARE, "Share of failed calls that it takes to open. Default: 50%."),
        "recovery": Setting(s.POSITIVE_DURATION, "How long it stays open. Default: 30s."),
        "probes": Setting(s.count(1, 1000), "Trial calls while half open. Default: 3."),
    },
    "{failures: 5, recovery: 30s}",
)

ORIGIN_FOLLOW = Record(
    {
        "tags": Setting(
            Named(s.LABEL, ListOf(s.TEXT), "{brands: 'brand:{id}'}"),
            "For each table, the tags that a changed row invalidates, with {column} for its values.",
        ),
        "within": Setting(s.DURATION, "How long a value is still served after a change. Default: 500ms."),
        "url": Setting(_ORIGIN_URL, "The primary, which has the change table. Default: the origin's url."),
    },
    "{tags: {brands: 'brand:{id}'}}",
)

CACHE_FOLLOW = Record(
    {
        "within": Setting(s.DURATION, "How long a value is still served after a change. Default: 500ms."),
        "tables": Setting(ListOf(s.LABEL), "Tables that the loader reads unseen. A change marks every key."),
    },
    "{within: 30s}",
)

WINDOW = Record(
    {
        "cron": Setting(s.TEXT, "When it starts: five fields, or such as @daily."),
        "at": Setting(s.TIME, "When it starts, once."),
        "timezone": Setting(s.ZONE, "Of cron and at. Default: the schedule's."),
        "for": Setting(s.POSITIVE_DURATION, "How long it lasts.", required=True),
        "closed": Setting(s.SWITCH, "Nobody calls the origin, readers included."),
        "lead": Setting(
            s.DURATION, "Keys that would expire in it are reloaded over this time. Default: 10m."
        ),
        "rate": Setting(s.RATE, "In place of the origin's."),
    },
    "{cron: '0 2 * * *', for: 1h, closed: true}",
)

OAUTH2 = Record(
    {
        "token_url": Setting(
            Scalar(parse_token_url, _STRING, secret=True),
            "A whole URL, or a path from the root of the origin's host.",
            required=True,
        ),
        "client_id": Setting(s.CREDENTIAL, "The client's id.", required=True),
        "client_secret": Setting(s.CREDENTIAL, "The client's secret.", required=True),
        "client_auth": Setting(
            s.choice("basic", "body", client_secret_basic="basic", client_secret_post="body"),
            "Whether the id and secret go in a Basic header or in the form. Default: basic.",
        ),
        "scope": Setting(ListOf(s.LABEL), "The scopes to ask for."),
        "audience": Setting(s.LABEL, "The API that the token is for, if the provider asks."),
        "params": Setting(
            Named(s.LABEL, s.PASSWORD, "{resource: 'https://api.example.com'}"), "More fields of the form."
        ),
    },
    "{token_url: /token, client_id: '${ID}', client_secret: '${SECRET}'}",
)

AUTH = Record(
    {"oauth2": Setting(OAUTH2, "OAuth2 client credentials.", required=True)},
    "{oauth2: {token_url: /token, client_id: '${ID}', client_secret: '${SECRET}'}}",
)

ORIGIN = Record(
    {
        "url": Setting(_ORIGIN_URL, "A SQLAlchemy URL or an HTTP base URL. Python loaders need none."),
        "headers": Setting(_HEADERS, "Sent with each request. A value may hold {field}."),
        "auth": Setting(AUTH, "How an HTTP origin's requests get an access token."),
        "rate": Setting(s.RATE, "Calls by the whole fleet, such as 600/min. Default: 1000/s; HTTP 50/s."),
        "concurrency": Setting(s.count(1, 10_000), "Calls at once by the whole fleet. Default: 16."),
        "timeout": Setting(s.POSITIVE_DURATION, "Longest time for one call. Default: 5s."),
        "lag": Setting(s.DURATION, "Reload once more this long after an invalidation, for lagging replicas."),
        "windows": Setting(ListOf(WINDOW), "Times in which the origin is closed, or has another rate."),
        "breaker": Setting(BREAKER, "When to stop calling an origin that fails."),
        "follow": Setting(
            Either(ORIGIN_FOLLOW, s.SWITCH), "Reload what changes in a PostgreSQL or SQLite database."
        ),
    },
    "{url: 'sqlite:///shop.db', rate: 100/s}",
)

_KEY_SOURCES = {
    "keys": Setting(_KEYS, "Keys, written out. A date may be today, today-1 or today+1."),
    "sql": Setting(s.TEXT, "A query of the cache's origin that returns keys."),
    "python": Setting(s.FUNCTION, "module:name of a function that returns keys."),
    "hot": Setting(s.count(0, 1_000_000_000), "This many of the most read keys."),
    "idle": Setting(s.POSITIVE_DURATION, "A hot key unread for this long drops out. Default: five ttls."),
}

KEEP = Record(
    {**_KEY_SOURCES, "every": Setting(s.POSITIVE_DURATION, "How often the set is resolved. Default: 1m.")},
    "{hot: 1000}",
)

WARM = Record(
    {
        **_KEY_SOURCES,
        "kept": Setting(s.SWITCH, "Include the cache's own `keep`."),
        "cutover": Setting(s.SWITCH, "Stage values as of the start, and switch to them at the start."),
    },
    "{kept: true}",
)

NEXT = Record(
    {
        "select": Setting(ListOf(s.LABEL), "Where the reply has its cursor or next URL.", required=True),
        "param": Setting(s.LABEL, "The query parameter, or member of `body`, that takes the cursor."),
    },
    "{select: next_cursor, param: cursor}",
)

HTTP = Record(
    {
        "path": Setting(s.TEXT, "Path and query, with {field} for each key field.", required=True),
        "method": Setting(s.choice("GET", "POST"), "Default: GET, or POST if there is a body."),
        "body": Setting(_DATA, "Sent as JSON. Its strings may hold {field}."),
        "select": Setting(ListOf(s.LABEL), "The part of the reply to keep, such as data.items.0."),
        "headers": Setting(_HEADERS, "Sent beside the origin's. A value may hold {field}."),
        "next": Setting(
            Either(NEXT, s.choice("link", "none", false="none", no="none", off="none")),
            "How to reach further pages: link, or a cursor. none takes the first page alone.",
        ),
        "as": Setting(s.choice("json", "text"), "text takes the body as a string. Default: json."),
        "redirects": Setting(
            s.choice("moved", "all"), "moved follows 301, 307 and 308; all adds 302 and 303. Default: moved."
        ),
    },
    "{path: '/v1/items/{id}'}",
)

LOCAL = Record(
    {
        "size": Setting(s.count(1, 1_000_000_000), "Most entries. Default: 10000."),
        "memory": Setting(s.SIZE, "Most memory. Default: 64MB."),
        "ttl": Setting(s.POSITIVE_DURATION, "After this, a copy is checked against Redis. Default: 5m."),
    },
    "{size: 10000}",
)

_FIELD_TYPE = s.choice(*FIELD_TYPES, integer="int", string="str", text="str", boolean="bool")
_KEEP_WORD = s.choice("none", "always", false="none", no="none", off="none")

CACHE = Record(
    {
        "origin": Setting(s.NAME, "The origin whose budget the loads use. Optional for a Python loader."),
        "key": Setting(Named(s.FIELD, _FIELD_TYPE, "{id: int}"), "Fields and types. Omitted: one value."),
        "sql": Setting(s.TEXT, "A query with :keys, for batches, or with :field for one key."),
        "rows": Setting(s.choice("one", "many"), "many makes the value a list of rows. Default: one."),
        "http": Setting(Either(HTTP, s.TEXT), "A path under the origin's URL, with {field} for key fields."),
        "python": Setting(s.FUNCTION, "module:name of a function of the key's fields; sync or async."),
        "batch": Setting(
            s.count(1, MAX_BATCH), "Keys a call. Default: 500 with :keys; otherwise no batches."
        ),
        "ttl": Setting(s.POSITIVE_DURATION, "Longest time that a value counts as fresh.", required=True),
        "jitter": Setting(s.SHARE, "Up to this share is taken off each ttl. Default: 10%."),
        "jitter_by": Setting(s.choice("hash", "random"), "What picks a key's jitter. Default: hash."),
        "refresh_ahead": Setting(s.DURATION, "Reload this long before expiry. Default: ttl / 6."),
        "stale_while_revalidate": Setting(
            s.WINDOW, "How long past expiry a value is served while it reloads. Default: ttl / 10."
        ),
        "stale_if_error": Setting(
            s.WINDOW, "How long past expiry a value is served if the origin fails, or forever. Default: 1h."
        ),
        "soft_timeout": Setting(s.DURATION, "Longest wait with a stale value at hand. Default: 1s."),
        "wait": Setting(s.DURATION, "Longest wait with nothing at hand. Default: 5s, or `timeout`."),
        "timeout": Setting(s.POSITIVE_DURATION, "Longest time for one call. Default: the origin's."),
        "missing_ttl": Setting(s.DURATION, "How long absence is cached. Default: ttl, at most 1m."),
        "keep": Setting(Either(KEEP, _KEEP_WORD, _KEYS), "The keys to keep warm. Default: {hot: 1000}."),
        "local": Setting(Either(LOCAL, s.SWITCH), "Bounds of the in-process cache, or false."),
        "default": Setting(_DATA, "Returned when all else fails.", nullable=True),
        "fallback": Setting(s.FUNCTION, "module:name of a function that makes a default from the key."),
        "version": Setting(s.LABEL, "Change it when a Python loader's output changes shape."),
        "refresh": Setting(s.choice("routine", "events"), "events turns routine reloads off."),
        "on_miss": Setting(s.choice("load", "background"), "background leaves loads to the workers."),
        "tags": Setting(ListOf(s.TEXT), "Templates such as tenant:{tenant}, to invalidate keys together."),
        "follow": Setting(
            Either(CACHE_FOLLOW, s.SWITCH), "How the cache follows its database; false leaves it to its ttl."
        ),
        "publish": Setting(
            s.TEXT, "A Redis key such as product:{id}, under which values are also plain JSON."
        ),
        "type": Setting(s.OBJECT, "module:name of the value's dataclass, pydantic model or Struct."),
        "codec": Setting(s.OBJECT, "module:name of an object with encode and decode."),
        "validate": Setting(s.FUNCTION, "module:name of a function that can reject a loaded value."),
        "answer_on": Setting(ListOf(s.EXCEPTION), "module:name of exceptions that are the origin's answer."),
        "outage_on": Setting(ListOf(s.EXCEPTION), "module:name of exceptions that mean an outage."),
    },
    "{python: 'myapp.loaders:rates', ttl: 1h}",
)

DECORATED = Record(CACHE.without("key", "sql", "rows", "http", "python", "publish").settings, 'ttl="1h"')

_WARM_ENTRY = Either(WARM, s.choice("kept", "always"), _KEYS)

POLLED = Record(
    {
        "origin": Setting(s.NAME, "The database to ask, within its budget.", required=True),
        "sql": Setting(s.TEXT, "A query with a small result. It may bind :as_of.", required=True),
        "every": Setting(s.POSITIVE_DURATION, "How often one worker runs it. Default: 30s."),
    },
    "{origin: db, sql: SELECT max(finished_at) FROM imports}",
)

ROWS = Record(
    dict(POLLED.settings)
    | {
        "sql": Setting(
            s.TEXT, "Selects id, starts_at and perhaps ends_at. It may bind :as_of.", required=True
        )
    },
    "{origin: db, sql: 'SELECT id, starts_at, ends_at FROM sales'}",
)

EVENT = Record(
    {
        "cron": Setting(s.TEXT, "When it starts: five fields, or such as @daily."),
        "at": Setting(s.TIME, "When it starts, once. With neither cron nor at, it waits for a trigger."),
        "on_change": Setting(POLLED, "A query whose result, when it changes, triggers the event."),
        "from": Setting(ROWS, "A query, each row of which is an occurrence. Key queries may bind :event_id."),
        "timezone": Setting(s.ZONE, "Of cron, at and rows without an offset. Default: the schedule's."),
        "lead": Setting(s.DURATION, "The keys are reloaded in this time before the start."),
        "hold": Setting(s.DURATION, "The keys stay warm this long after the start."),
        "warm": Setting(
            Named(s.NAME, _WARM_ENTRY, "{product: kept}"), "For each cache, the keys to load.", required=True
        ),
    },
    "{cron: '30 6 * * *', warm: {product: kept}}",
)

SCHEDULE = Record(
    {
        "redis": Setting(Either(REDIS, _REDIS_URL), "Omitted or empty: the server that `warmer up` starts."),
        "broker": Setting(
            Either(REDIS, Scalar(parse_broker_url, _STRING, secret=True, rereading=reread_url)),
            "A Celery broker URL, or a mapping as under `redis`. Default: the same Redis.",
        ),
        "namespace": Setting(s.NAMESPACE, "Prefix of every Redis key and queue. Default: warmer."),
        "timezone": Setting(s.ZONE, "Of cron lines, times without an offset, and today. Default: UTC."),
        "redis_timeout": Setting(s.POSITIVE_DURATION, "A read's longest wait for Redis. Default: 100ms."),
        "fleet": Setting(
            s.count(1, 1_000_000),
            "Processes taken to share a budget until Redis has counted them. Default: 8.",
        ),
        "imports": Setting(ListOf(s.MODULE), "Modules whose @cached functions the workers should know."),
        "setup": Setting(s.FUNCTION, "module:name of a function that prepares a process for loading."),
        "around_load": Setting(s.FUNCTION, "module:name of a context manager that wraps each load."),
        "origins": Setting(Named(s.NAME, ORIGIN, "{db: {url: ...}}"), "Where values come from, by name."),
        "caches": Setting(Named(s.NAME, CACHE, "{product: {ttl: 1h, ...}}"), "The caches, by name."),
        "events": Setting(Named(s.NAME, EVENT, "{sale: {at: ...}}"), "Times to be warm for, by name."),
    },
    "{caches: ...}",
)
