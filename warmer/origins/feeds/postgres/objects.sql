-- Committed writes that no follower has taken yet.
CREATE TABLE IF NOT EXISTS warmer_feed.changes (
  xid xid8 NOT NULL,
  id bigint NOT NULL,
  source text NOT NULL,  -- names the trigger function
  updated text,          -- for an update, t or f for each compared column
  size integer,          -- of a statement's several rows; then each item of the payload is an array
  payload text,          -- JSON, the recorded columns, old before new; null if any row may have changed
  PRIMARY KEY (xid, id)
) WITH (  -- truncation would lock the writers out
  vacuum_truncate = false, toast.vacuum_truncate = false,
  autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 5000
);

-- Entries that one consumer has taken and the others have not.
CREATE TABLE IF NOT EXISTS warmer_feed.backlog (
  consumer text NOT NULL, LIKE warmer_feed.changes, PRIMARY KEY (consumer, xid, id)
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 5000);

CREATE TABLE IF NOT EXISTS warmer_feed.consumers (
  name text PRIMARY KEY,
  covers text NOT NULL,
  position bigint NOT NULL,
  seen text NOT NULL,
  dropped boolean NOT NULL,
  heard_at timestamptz NOT NULL
);

-- Writers share only sequences, which neither block nor conflict. An entry takes an id, and one more for
-- each 200 bytes. Past the ceiling, which followers raise as they read, a writer only counts a loss.
CREATE SEQUENCE IF NOT EXISTS warmer_feed.ids;
CREATE SEQUENCE IF NOT EXISTS warmer_feed.ceiling;
CREATE SEQUENCE IF NOT EXISTS warmer_feed.losses;
PERFORM setval('warmer_feed.ceiling', bound + (SELECT last_value FROM warmer_feed.ids))
FROM warmer_feed.ceiling WHERE NOT is_called;

-- The columns of one of a layout's lists, as they are now. A name that has gone is found by its number.
CREATE OR REPLACE FUNCTION warmer_feed.columns(rel oid, layout jsonb, list text)
RETURNS TABLE (place bigint, name text, type regtype, modifier integer) LANGUAGE sql STABLE AS $columns$
  SELECT slot.place, a.attname::text, a.atttypid::regtype, a.atttypmod
  FROM jsonb_array_elements_text(layout -> list) WITH ORDINALITY AS slot (name, place)
  LEFT JOIN LATERAL (
    SELECT * FROM pg_attribute
    WHERE attrelid = rel AND NOT attisdropped
      AND (attname = slot.name::name OR attnum = (layout -> 'numbers' ->> slot.name)::integer)
    ORDER BY attname = slot.name::name DESC LIMIT 1
  ) a ON true
$columns$;

-- A query for an entry's `updated`, `size` and `payload`. It gives no row if there is no news.
-- Forms are `row`, in a row trigger; `first`, of a statement's first row, with a size if it has more;
-- `all`, of its rows; and `count`, which leaves out the payload.
CREATE OR REPLACE FUNCTION warmer_feed.query(rel oid, layout jsonb, op text, form text, o text, n text)
RETURNS text LANGUAGE plpgsql STABLE AS $query$
DECLARE
  exact constant regtype[] := '{int2,int4,int8,bool,date,timestamp,timestamptz,uuid}';
  texts constant regtype[] := '{text,varchar}';
  several constant boolean := form IN ('all', 'count');
  whole_row constant boolean := layout -> 'whole_row';
  sides constant text[] := CASE op WHEN 'INSERT' THEN ARRAY[n] WHEN 'DELETE' THEN ARRAY[o] ELSE ARRAY[o, n] END;
  main constant text := CASE op WHEN 'DELETE' THEN 'old_rows' ELSE 'new_rows' END;
  payload text; updated text; news text; names text; source text;
BEGIN
  SELECT format('json_build_array(%s)::text', string_agg(format(
      CASE WHEN NOT several THEN '%s' WHEN c.type = ANY (exact || texts) THEN 'array_agg(%s)'
        ELSE 'json_agg(%s)' END,
      coalesce(side || '.' || quote_ident(c.name), 'NULL::text')), ', ' ORDER BY at, c.place))
  INTO payload
  FROM unnest(sides) WITH ORDINALITY AS s (side, at), warmer_feed.columns(rel, layout, 'recorded') c;

  SELECT format('concat(VARIADIC ARRAY[%s]::boolean[])', string_agg(
      CASE WHEN several THEN format('bool_or(%s)', differs) ELSE differs END, ', ' ORDER BY place)),
    coalesce(string_agg(differs, ' OR '), 'false'),
    string_agg(DISTINCT ', t.' || quote_ident(name), '')
  INTO updated, news, names
  FROM warmer_feed.columns(rel, layout, 'compared'), format(CASE
    WHEN name IS NULL THEN 'false'
    WHEN type = ANY (exact) OR type = 'numeric'::regtype AND modifier > 0
      THEN '%1$s.%3$I IS DISTINCT FROM %2$s.%3$I'
    WHEN type = ANY (texts) THEN '%1$s.%3$I::text COLLATE "C" IS DISTINCT FROM %2$s.%3$I::text'
    ELSE 'record_image_ne(ROW(%1$s.%3$I), ROW(%2$s.%3$I))'  -- needs no equality, and takes none on trust
  END, o, n, name) AS differs;
  IF whole_row THEN
    news := format('record_image_ne(%1$s%3$s, %2$s%3$s)', o, n,
      CASE WHEN several THEN '."warmer row"' WHEN form = 'first' THEN '.*' END);
    names := concat(names, ', ROW(t.*) AS "warmer row"');
  END IF;

  IF op <> 'UPDATE' THEN
    updated := 'NULL';
    source := CASE WHEN form <> 'row' THEN format(' FROM %s %s', main, sides[1]) END;
  ELSIF several THEN
    -- The two tables are in step. A full join is never a nested loop, whatever size it was planned for.
    source := format(' FROM (SELECT %1$s FROM old_rows t) o FULL JOIN (SELECT %1$s FROM new_rows t) n'
      ' USING ("warmer place") WHERE (%2$s) IS NOT FALSE',
      concat('row_number() OVER () AS "warmer place"', names), news);
  ELSE
    -- WHERE refuses an aggregate, which o.count would be if a column of that name were renamed.
    source := CASE WHEN form = 'first' THEN ' FROM old_rows o, new_rows n WHERE true OR ' ELSE ' WHERE ' END
      || news;
    IF whole_row AND form = 'first' THEN
      updated := format('concat(%s, %s)', updated, news);
    END IF;
  END IF;
  RETURN format('SELECT %s, %s, %s%s%s', updated,
    CASE form WHEN 'row' THEN 'NULL::integer' WHEN 'first' THEN format('(SELECT 2 FROM %s OFFSET 1 LIMIT 1)', main)
      ELSE 'count(*)::integer' END,
    CASE form WHEN 'count' THEN 'NULL' ELSE payload END,
    source,
    CASE form WHEN 'row' THEN '' WHEN 'first' THEN ' LIMIT 1' ELSE ' HAVING count(*) > 0' END);
END
$query$;
