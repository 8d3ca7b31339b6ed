"""A validated schedule, as frozen values. Durations are seconds, rates are calls a second."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime, tzinfo
from typing import Any, Literal
from uuid import UUID

from warmer.keys import KeySchema

FOREVER = 10 * 365 * 86400.0
"""What `forever` stands for: finite, so that arithmetic and Redis expiries need no special case."""

WITHIN = 0.5
"""For how long a followed value is still served after its rows have changed, unless the schedule says."""

Ref = str | Callable[..., Any]
"""User code: `module:name` from YAML, or the object itself from Python."""

EventId = int | str | UUID | bytes
"""The `id` of a row of an event's table."""


@dataclass(frozen=True)
class Tls:
    ca: str | None = None
    cert: str | None = None
    key: str | None = None
    verify: bool = True
    check_hostname: bool = True
    server_name: str | None = None
    ca_path: str | None = None
    ca_data: str | None = field(default=None, repr=False)
    key_password: str | None = field(default=None, repr=False)
    min_version: str | None = None
    ciphers: str | None = None


@dataclass(frozen=True)
class RedisSettings:
    """`private` is the server that `warmer up` starts; like a `unix://` URL it has a `socket`."""

    kind: Literal["private", "single", "sentinel", "cluster"]
    nodes: tuple[tuple[str, int], ...] = ()  # the server, the sentinels, or the cluster's seeds
    socket: str | None = None
    db: int = 0
    username: str | None = None
    password: str | None = field(default=None, repr=False)
    tls: Tls | None = None
    master: str | None = None
    sentinel_username: str | None = None
    sentinel_password: str | None = field(default=None, repr=False)
    read_from: Literal["primary", "replica"] = "primary"
    credential_provider: object = field(default=None, repr=False, hash=False)  # or its `module:name`
    shards: int = 1  # 32 by default on a cluster
    place: str = field(default="", compare=False)  # where it was declared, for messages


@dataclass(frozen=True)
class BreakerSettings:
    failures: int = 5
    failure_rate: float = 0.5
    recovery: float = 30.0
    probes: int = 3


@dataclass(frozen=True)
class OriginFollow:
    tags: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # by table: templates over its columns
    within: float = WITHIN  # for its tags, and the default for its caches
    url: str | None = field(default=None, repr=False)  # of the primary, if the origin's is a replica's


@dataclass(frozen=True)
class CacheFollow:
    within: float = WITHIN
    tables: tuple[str, ...] | None = None  # that it reads unseen; None: none were declared
    written: bool = False  # the cache sets `follow` itself, and so accepts being marked as a whole


@dataclass(frozen=True)
class Window:
    """A time in which an origin is closed, or has another rate."""

    length: float
    cron: str | None = None
    at: datetime | None = None  # aware
    timezone: tzinfo = UTC
    closed: bool = False
    rate: float | None = None
    lead: float = 600.0
    place: str = field(default="", compare=False)


@dataclass(frozen=True)
class OAuth2:
    """The client credentials grant."""

    token_url: str = field(repr=False)  # whole, or a path from the root of the origin's host
    client_id: str = field(repr=False)
    client_secret: str = field(repr=False)
    client_auth: Literal["basic", "body"] = "basic"
    params: tuple[tuple[str, str], ...] = field(default=(), repr=False)  # `scope` and `audience` among them


@dataclass(frozen=True)
class OriginSettings:
    name: str
    url: str | None = field(default=None, repr=False)
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    rate: float = 1000.0
    concurrency: int = 16
    timeout: float = 5.0
    lag: float = 0.0
    breaker: BreakerSettings = BreakerSettings()
    header_fields: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # that each header names
    follow: OriginFollow | None = None
    windows: tuple[Window, ...] = ()
    auth: OAuth2 | None = None


@dataclass(frozen=True)
class SqlLoader:
    query: str
    many: bool = False


Steps = tuple[str | int, ...]
"""A path into JSON."""


@dataclass(frozen=True)
class NextInBody:
    """Where a reply has the cursor to send as `param`, or without that, the URL of its next page."""

    select: Steps
    param: str | None = None


@dataclass(frozen=True)
class HttpLoader:
    path: str  # a template over the key's fields
    method: Literal["GET", "POST"] = "GET"
    body: Any = None  # JSON; its strings are templates
    select: Steps = ()
    # Templates, by lower-case name: the cache's own headers, and those of its origin that hold a field.
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    next: Literal["link", "none"] | NextInBody | None = None  # None: a further page fails the load
    all_redirects: bool = False  # 302 and 303 too
    text: bool = False  # the body is the value, and is not read as JSON

    @property
    def paged(self) -> bool:
        return self.next not in (None, "none")


@dataclass(frozen=True)
class PythonLoader:
    function: Ref


@dataclass(frozen=True)
class FunctionSettings:
    """What a cached function has beyond a Python loader."""

    in_caller: bool  # otherwise it runs in the background
    is_async: bool = False
    keyed_by: bool = False  # `key_by` makes the key
    needs_caller: bool = False  # a key alone is not enough to call it
    takes_ignored: bool = False  # callers may pass it what a call by key alone would lack
    batch_field: int = 0  # with `batch`, the key field that the function takes several of
    unresolved: tuple[str, ...] = ()  # names in its return annotation that exist for type checkers only


@dataclass(frozen=True)
class KeySet:
    """The union of its parts. `keys` are as written, so that `today` is resolved at each use."""

    keys: tuple[Any, ...] = ()
    sql: str | None = None
    python: Ref | None = None
    hot: int = 0
    idle: float | None = None  # None: five ttls
    every: float = 60.0
    kept: bool = False  # in an event: the cache's own `keep`
    cutover: bool = False  # in an event
    event_id: EventId | None = None  # in a row of an event's table

    @property
    def declared(self) -> bool:
        return bool(self.keys or self.sql or self.python)


@dataclass(frozen=True)
class LocalSettings:
    size: int = 10_000
    memory: int = 64_000_000
    ttl: float = 300.0


@dataclass(frozen=True)
class Default:
    """Wraps `default`, because None is a value too."""

    value: Any


@dataclass(frozen=True)
class CacheSettings:
    name: str
    origin: OriginSettings
    key: KeySchema
    loader: SqlLoader | HttpLoader | PythonLoader
    ttl: float
    refresh_ahead: float
    stale_while_revalidate: float
    missing_ttl: float
    batch: int | None = None  # None: one call a key
    jitter: float = 0.1
    jitter_by: Literal["hash", "random"] = "hash"
    stale_if_error: float = 3600.0
    soft_timeout: float = 1.0
    wait: float = 5.0
    keep: KeySet = KeySet(hot=1000)  # `none` is the empty set
    local: LocalSettings | None = LocalSettings()
    default: Default | None = None
    fallback: Ref | None = None  # called with the key's fields
    version: str | None = None
    refresh: Literal["routine", "events"] = "routine"
    on_miss: Literal["load", "background"] = "load"
    tags: tuple[str, ...] = ()  # templates over the key's fields
    publish: str | None = None  # a template over the key's fields
    type: Any = None  # `module:name`, or an annotation
    codec: Any = None  # `module:name`, or an object with `encode` and `decode`
    validate: Ref | None = None
    timeout: float | None = None  # the cache's own; `origin.timeout` is then the same
    answer_on: tuple[Any, ...] = ()  # exception classes, or `module:name`
    outage_on: tuple[Any, ...] = ()
    follow: CacheFollow | None = None  # None: no change of a row leads to its keys, unless by a tag
    function: FunctionSettings | None = None  # None: a cache of the schedule
    budgeted: bool = True  # false for a function that runs in its caller and names no origin
    place: str = ""  # where it was declared, for messages

    @property
    def in_caller(self) -> bool:
        return self.function is not None and self.function.in_caller


@dataclass(frozen=True)
class PolledQuery:
    """A query that one worker runs in each period."""

    origin: OriginSettings
    sql: str
    every: float = 30.0


@dataclass(frozen=True)
class EventSettings:
    """Any event without a `table` takes triggers. With neither `cron` nor `at`, it waits for one."""

    name: str
    warm: Mapping[str, KeySet]
    cron: str | None = None
    at: datetime | None = None  # aware
    timezone: tzinfo = UTC
    lead: float = 0.0
    hold: float = 0.0
    on_change: PolledQuery | None = None  # a change of its result is a trigger
    table: PolledQuery | None = None  # `from`: each of its rows is an occurrence
    place: str = ""


@dataclass(frozen=True)
class Schedule:
    redis: RedisSettings
    broker: str | RedisSettings | None = field(default=None, repr=False)  # None: the same Redis
    namespace: str = "warmer"
    namespace_written: bool = False  # whoever writes the same one is the same app
    timezone: tzinfo = UTC
    redis_timeout: float = 0.1
    fleet: int = 8  # processes assumed to share a budget, until Redis has told the real number
    imports: tuple[str, ...] = ()
    setup: Ref | None = None
    around_load: Ref | None = None
    origins: Mapping[str, OriginSettings] = field(default_factory=dict)
    caches: Mapping[str, CacheSettings] = field(default_factory=dict)
    events: Mapping[str, EventSettings] = field(default_factory=dict)
    path: str | None = None  # absolute; None when built from code
