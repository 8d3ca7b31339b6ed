"""What Celery needs of a Redis broker, and which of it the broker refuses."""

import re
from collections.abc import Sequence
from typing import Any

import redis
from celery import Celery
from kombu.transport import redis as transport

from warmer.access.trial import Call, Trial
from warmer.worker.broker import drop

_PLAIN = {"BRPOP", "DEL", "EXISTS", "LLEN", "LPUSH", "PEXPIRE", "PING", "RPOP", "SADD", "SMEMBERS", "SREM"}
_TRIED_IN_EARNEST = {"MULTI", "EXEC", "PUBLISH", "PSUBSCRIBE", "PUNSUBSCRIBE", "UNSUBSCRIBE"}


def commands() -> set[str]:
    """With those of kombu's Lua scripts, in the releases that have any."""
    texts = "".join(each for each in vars(transport).values() if isinstance(each, str))
    scripted = re.findall(r"redis\.call\(\s*'([A-Z]+)'", texts)
    running = ["EVALSHA", "SCRIPT EXISTS", "SCRIPT LOAD"] if scripted else []
    return {*_PLAIN, *_TRIED_IN_EARNEST, *scripted, *running}


def refused(app: Celery) -> list[str]:
    """Raises the connection's own errors."""
    connection = app.connection_for_write()
    try:
        if connection.transport.driver_type != "redis":
            return []
        connection.ensure_connection(max_retries=max(len(connection.alt) - 1, 0))
        channel = connection.default_channel
        with redis.Redis(connection_pool=channel.pool, single_connection_client=True) as client:
            return _refused_on(client.connection, channel, app)
    finally:
        drop(connection)


def _refused_on(line: Any, channel: Any, app: Celery) -> list[str]:
    def answer(call: Call) -> Any:
        line.send_command(*call, check_health=False)
        try:
            return line.read_response(push_request=True)
        except redis.ResponseError as error:
            return error

    def ask(calls: Sequence[Call]) -> list[Any]:
        return [answer(call) for call in calls]

    trial, prefix = Trial(ask), channel.global_keyprefix
    trial.commands(commands() - _TRIED_IN_EARNEST, prefix)
    if trial.call("MULTI"):
        trial.call("EXEC")
    control = prefix + channel._get_publish_topic(app.control.mailbox.exchange.name, "")
    events = prefix + channel._get_publish_topic(app.conf.event_exchange, "*")
    # Anything that is published here would reach the fleet, except an empty message, which kombu skips.
    for topic in control, events:
        trial.call("PUBLISH", topic, "", place=f"the channel {topic}")
    for topic in control, events:
        if trial.call("PSUBSCRIBE", topic, place=f"the channel {topic}"):
            trial.call("PUNSUBSCRIBE", topic)
    trial.call("UNSUBSCRIBE")
    return trial.problems()
