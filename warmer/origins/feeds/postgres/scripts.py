"""The scripts that install and remove the feed.

Each is one statement, and so atomic wherever it is run. It reads the catalogue when it runs, so a script
that was printed for one database is right for any other with those tables.
"""

import json
import re
from importlib.resources import files
from typing import Any

from warmer.rows import Needs

OLDEST_SERVER = 13

_FRAME = """\
-- {title}
DO $warmer$
DECLARE
  give_up_at constant timestamptz := clock_timestamp() + interval '{patience:.3f} seconds';
  old_path constant text := current_setting('search_path');
  old_timeout constant text := current_setting('lock_timeout');
  old_messages constant text := current_setting('client_min_messages');
  tried_at timestamptz;{variables}
BEGIN
IF current_setting('server_version_num')::integer < {oldest}0000 THEN
  RAISE 'following needs PostgreSQL {oldest} or later, and this is %', current_setting('server_version');
ELSIF current_setting('transaction_read_only')::boolean THEN
  RAISE 'the database is read-only; if it is a replica, give the primary as the `url` of `follow`';
END IF;
PERFORM set_config('search_path', 'pg_catalog, pg_temp', true),
  set_config('client_min_messages', 'error', true);
-- Writers queue behind a statement that waits for a lock. So each try waits briefly, and then lets all go.
LOOP BEGIN
tried_at := clock_timestamp();
PERFORM set_config('lock_timeout', '100ms', true);
PERFORM pg_advisory_xact_lock(1918989669, 1);  -- one install at a time

{work}
EXIT;
EXCEPTION
  WHEN lock_not_available OR deadlock_detected THEN
    IF clock_timestamp() > give_up_at THEN
      RAISE 'a long transaction or a vacuum holds one of the tables; nothing was changed, so try again';
    END IF;
    PERFORM pg_sleep(0.2);
  WHEN insufficient_privilege THEN
    RAISE '%; run this as the owner of the tables, with CREATE on the database (see `--print`)',
      SQLERRM;
END; END LOOP;
PERFORM set_config('search_path', old_path, true), set_config('lock_timeout', old_timeout, true),
  set_config('client_min_messages', old_messages, true);
END
$warmer$;
"""
_INSTALL_VARIABLES = """
  needs constant jsonb := {needs};
  follower constant text := {follower}::jsonb ->> 0;  -- the role that reads the changes
  bound constant bigint := {bound};
  wanted record; member record; missing text;"""
# IF NOT EXISTS would ask for CREATE on the database even where an administrator has made the schema.
_SCHEMA = "IF to_regnamespace('warmer_feed') IS NULL THEN CREATE SCHEMA warmer_feed; END IF;\n"
_JSON_STRING = re.compile(r'"(?:[^"\\]|\\.)*"')


def read(name: str) -> str:
    return files(__package__).joinpath(f"{name}.sql").read_text("utf-8")


def install_script(needs: Needs, follower: str | None, bound: int, patience: float) -> str:
    wanted = {
        table: {"recorded": sorted(need.recorded), "watched": need.watched and sorted(need.watched)}
        for table, need in sorted(needs.items())
    }
    return _FRAME.format(
        title="Written by `warmer follow install --print`. It only adds, and can be run again.",
        patience=patience,
        oldest=OLDEST_SERVER,
        variables=_INSTALL_VARIABLES.format(needs=_json(wanted), follower=_json([follower]), bound=bound),
        work="\n".join([_SCHEMA, read("objects"), read("triggers"), read("install")]),
    )


def remove_script(patience: float) -> str:
    return _FRAME.format(
        title="Written by `warmer follow remove --print`. The triggers go with the schema.",
        patience=patience,
        oldest=OLDEST_SERVER,
        variables="",
        work="DROP SCHEMA IF EXISTS warmer_feed CASCADE;\n",
    )


def _json(value: Any) -> str:
    """A literal in whose names nothing means anything to a dollar quote, a terminal or a driver."""

    def escaped(string: re.Match[str]) -> str:
        return "".join(
            f"\\u{ord(char):04x}" if char in "$'%:" or (not char.isprintable() and char <= "\uffff") else char
            for char in string[0]
        )

    text = _JSON_STRING.sub(escaped, json.dumps(value, ensure_ascii=False, default=list))
    return "E'" + text.replace("\\", "\\\\") + "'"
