"""What a statement does to its transaction, told from its text. Anything unknown is a write."""

import re
from enum import Enum, auto


class Effect(Enum):
    READ = auto()
    LOCK = auto()
    WRITE = auto()
    BEGIN = auto()
    COMMIT = auto()
    ROLLBACK = auto()
    SAVEPOINT = auto()  # sets or releases one
    ROLLBACK_TO_SAVEPOINT = auto()


READS = (Effect.READ,)
WRITES = (Effect.WRITE,)

_COMMENT_OR_QUOTED = re.compile(
    r"""(?P<comment> --[^\n]* | /\*.*?\*/ )
      | \be'(?:[^'\\]|\\.)*+' | '[^']*' | "[^"]*" | `[^`]*`
      | (?<![\w$]) (?P<tag> \$(?:[a-z_]\w*)?\$ ) .*? (?P=tag)""",
    re.DOTALL | re.VERBOSE,
)
_VERB = re.compile(r"[\s(]*(\w*)\s*")
_LOCKING = re.compile(r"\bfor\s+(?:no\s+key\s+|key\s+)?(?:update|share)\b|\block\s+in\s+share\b|\bupdlock\b")
_FOR = re.compile(r"for\s")  # a pattern that begins with a literal is searched many times faster
# The look-behind passes over a column or a parameter of that name.
_INTO_TABLE = re.compile(r"(?<![\w.:(])into\b(?!\s*[@:])")
_WRITING = re.compile(r"(?<![\w.:])(?<!%\()(?:insert|update|delete|merge|into|exec|execute)\b")
_COPY_OUT = re.compile(r"\bto\s+stdout\b")
_TO_SAVEPOINT = re.compile(r"(?:work\s+|transaction\s+)?to\b|tran(?:saction)?\s+\w")
# Anything else after BEGIN is a block of procedural code.
_BEGIN_OPTIONS = re.compile(r"$|(?:work|tran|transaction|deferred|immediate|exclusive|isolation|read)\b")

_HARMLESS = {"close", "deallocate", "desc", "describe", "fetch", "listen", "move", "notify", "pragma"}
_HARMLESS |= {"prepare", "reset", "show", "unlisten", "use"}
_QUERIES = {"select", "table", "values"}
_MAY_CONTAIN_WRITES = {"declare", "explain", "set", "with"}


def effects_of(sql: str) -> tuple[Effect, ...]:
    """The effects of the statements in `sql`, in their order."""
    # Nearly all that an ORM sends is decided here, without parsing.
    if sql.startswith(("INSERT ", "UPDATE ", "DELETE ")):
        return WRITES
    text = sql.lower()
    if text.startswith("select") and not (";" in text or "into" in text or _may_lock(text)):
        return READS

    effects: list[Effect] = []
    for statement in _COMMENT_OR_QUOTED.sub(_blank, text).split(";"):
        if statement.strip() == "end" and Effect.WRITE in effects:
            continue  # of a trigger's or a procedure's body
        if statement.strip():
            effects += _effects_of_one(statement)
    return tuple(effects)


def _may_lock(text: str) -> bool:
    return _FOR.search(text) is not None or "lock in" in text or "updlock" in text


def _blank(match: re.Match[str]) -> str:
    return " " if match["comment"] else " ? "


def _effects_of_one(statement: str) -> tuple[Effect, ...]:
    head = _VERB.match(statement)
    assert head is not None
    verb, rest = head[1], statement[head.end() :]
    if verb in _QUERIES:
        return _effects_of_query(rest, _INTO_TABLE)
    if verb in _MAY_CONTAIN_WRITES or (verb == "copy" and _COPY_OUT.search(rest)):
        return _effects_of_query(rest, _WRITING)
    if verb in _HARMLESS:
        return READS
    if verb == "lock":
        return (Effect.LOCK,)
    if verb in ("savepoint", "release", "save"):
        return (Effect.SAVEPOINT,)
    if verb in ("begin", "start") and _BEGIN_OPTIONS.match(rest):
        return (Effect.BEGIN, Effect.READ) if "snapshot" in rest else (Effect.BEGIN,)
    if verb == "rollback" and _TO_SAVEPOINT.match(rest):
        return (Effect.ROLLBACK_TO_SAVEPOINT,)
    if verb in ("commit", "end", "rollback", "abort"):
        end = Effect.COMMIT if verb in ("commit", "end") else Effect.ROLLBACK
        return (end, Effect.BEGIN) if rest.split()[-2:] == ["and", "chain"] else (end,)
    return WRITES


def _effects_of_query(text: str, writing: re.Pattern[str]) -> tuple[Effect, ...]:
    text, locks = _LOCKING.subn(" ", text)
    if writing.search(text):
        return WRITES
    return (Effect.LOCK,) if locks else READS
