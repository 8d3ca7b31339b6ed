-- The body of a table's trigger function. Its first line is its layout, which followers read.
--
-- Its queries name columns, for speed. After a migration they may fail, and are then written afresh from the
-- catalogue. If that fails too, the entry says that any row may have changed, and if no entry can be written,
-- a loss is counted. The INSERT is outside the handlers, so that it takes no subtransaction id.
CREATE OR REPLACE FUNCTION warmer_feed.body(rel oid, layout jsonb, source text)
RETURNS text LANGUAGE plpgsql STABLE AS $body$
DECLARE
  most constant integer := 10000;  -- rows that are recorded one by one
  each_row constant boolean := layout -> 'each_row';
  results constant text := ' INTO w_updated, w_size, w_payload;';
  op text; quick text := ''; afresh text; tally text := '';
BEGIN
  FOREACH op IN ARRAY '{UPDATE,INSERT,DELETE}'::text[] LOOP
    quick := quick || format(E'TG_OP = %L THEN\n      ', op) || CASE WHEN each_row THEN
      warmer_feed.query(rel, layout, op, 'row', 'OLD', 'NEW') || results || '
      IF NOT FOUND THEN RETURN NULL; END IF;'
    ELSE format('%1$s%3$s
      IF w_size IS NOT NULL THEN
        PERFORM FROM %4$s OFFSET 2000 LIMIT 1;
        w_afresh := FOUND;  -- a plan that is kept must not be one for many rows
        IF NOT w_afresh THEN
          %2$s%3$s
          IF NOT FOUND THEN RETURN NULL; END IF;
        END IF;
      ELSIF %5$s THEN
        RETURN NULL;
      END IF;',
      warmer_feed.query(rel, layout, op, 'first', 'o', 'n'), warmer_feed.query(rel, layout, op, 'all', 'o', 'n'),
      results, CASE op WHEN 'DELETE' THEN 'old_rows' ELSE 'new_rows' END,
      CASE op WHEN 'UPDATE' THEN 'NOT FOUND OR strpos(w_updated, ''t'') = 0' ELSE 'NOT FOUND' END)
    END || E'\n    ELSIF ';
  END LOOP;

  IF each_row THEN
    -- A row trigger cannot see its statement, so it counts the transaction's rows.
    quick := format('current_setting(%L, true) = %L THEN
      RETURN NULL;
    ELSIF ', 'warmer_feed.rows_' || source, most + 1) || quick;
    tally := format('
  IF set_config(%1$L, (coalesce(nullif(current_setting(%1$L, true), ''''), ''0'')::integer + 1)::text, true)
      = %2$L THEN
    w_updated := NULL; w_payload := NULL;
  END IF;', 'warmer_feed.rows_' || source, most + 1);
    afresh := format('EXECUTE warmer_feed.query(coalesce((
          SELECT tgrelid FROM pg_partition_ancestors(TG_RELID) JOIN pg_trigger ON tgrelid = relid
          WHERE tgname = TG_NAME AND tgparentid = 0), TG_RELID), %L, TG_OP, ''row'', ''($1)'', ''($2)'')
        INTO w_updated, w_size, w_payload USING OLD, NEW;
      IF w_payload IS NULL THEN RETURN NULL; END IF;', layout);
  ELSE
    afresh := format('IF TG_OP = ''DELETE'' THEN PERFORM FROM old_rows OFFSET %2$s LIMIT 1;
      ELSE PERFORM FROM new_rows OFFSET %2$s LIMIT 1; END IF;
      w_size := 0;
      IF FOUND THEN
        EXECUTE warmer_feed.query(TG_RELID, %1$L, TG_OP, ''count'', ''o'', ''n'')%3$s
      END IF;
      IF w_size <= %2$s THEN
        EXECUTE warmer_feed.query(TG_RELID, %1$L, TG_OP, ''all'', ''o'', ''n'')%3$s
      END IF;
      IF w_size IS NULL THEN RETURN NULL; END IF;', layout, most, results);
  END IF;

  RETURN format($template$-- %1$s
DECLARE
  w_updated text; w_size integer; w_payload text; w_id bigint; w_afresh boolean;
BEGIN
  BEGIN
    IF %2$strue THEN
      NULL;  -- TRUNCATE
    END IF;
    IF w_afresh IS NOT TRUE AND octet_length(w_payload) < 200 THEN
      LOCK warmer_feed.changes IN ROW EXCLUSIVE MODE NOWAIT;
      w_id := CASE WHEN nextval('warmer_feed.ids') <= pg_sequence_last_value('warmer_feed.ceiling')
        THEN currval('warmer_feed.ids') END;
    END IF;
  EXCEPTION WHEN OTHERS THEN
    w_afresh := TG_OP <> 'TRUNCATE';
  END;
  IF w_id IS NULL THEN
    IF w_afresh THEN BEGIN
      %3$s
    EXCEPTION WHEN OTHERS THEN
      w_updated := NULL; w_size := NULL; w_payload := NULL;
    END; END IF;
    IF octet_length(w_payload) > 2000000 THEN w_payload := NULL; END IF;
    BEGIN
      LOCK warmer_feed.changes IN ROW EXCLUSIVE MODE NOWAIT;
      SELECT max(nextval('warmer_feed.ids')) INTO w_id
      FROM generate_series(0, coalesce(octet_length(w_payload), 0) / 200);
      -- A restored schema has no ceiling until a follower sets one.
      IF w_id > coalesce(pg_sequence_last_value('warmer_feed.ceiling'), 0) THEN RAISE 'full'; END IF;
    EXCEPTION WHEN OTHERS THEN
      BEGIN PERFORM nextval('warmer_feed.losses'); EXCEPTION WHEN OTHERS THEN NULL; END;
      RETURN NULL;
    END;
  END IF;%4$s
  INSERT INTO warmer_feed.changes VALUES (pg_current_xact_id(), w_id, %5$L, w_updated, w_size, w_payload);
  RETURN NULL;
END$template$, layout, quick, afresh, tally, source);
END
$body$;

-- Gives one table its triggers, or adds columns to what they cover. Only new triggers lock the table.
CREATE OR REPLACE FUNCTION warmer_feed.follow(rel regclass, need jsonb) RETURNS void LANGUAGE plpgsql AS $follow$
DECLARE
  each_row constant boolean := (SELECT relkind = 'p' FROM pg_class WHERE oid = rel)
    OR EXISTS (SELECT FROM pg_inherits WHERE rel IN (inhrelid, inhparent))
    OR EXISTS (SELECT FROM pg_subscription_rel WHERE srrelid = rel);
  source text; layout jsonb; list text; wanted jsonb; attempt integer := 0; t record;
BEGIN
  SELECT substr(proname, 8), substring(prosrc FROM '^-- ([^\n]*)')::jsonb INTO source, layout
  FROM pg_trigger JOIN pg_proc p ON p.oid = tgfoid
  WHERE tgrelid = rel AND tgparentid = 0 AND tgtype & 32 = 0 AND pronamespace = 'warmer_feed'::regnamespace;
  WHILE source IS NULL LOOP  -- a renamed or dropped table may have left its function under this name
    source := left(encode(sha256(convert_to(rel::text || attempt, 'UTF8')), 'hex'), 10);
    attempt := attempt + 1;
    IF to_regproc('warmer_feed.record_' || source) IS NOT NULL THEN source := NULL; END IF;
  END LOOP;

  layout := coalesce(layout, '{"whole_row": false}');
  layout := layout || jsonb_build_object('each_row', each_row,
    'whole_row', (layout -> 'whole_row')::boolean OR need -> 'watched' = 'null');
  FOREACH list IN ARRAY '{recorded,compared}'::text[] LOOP
    wanted := need -> 'recorded';
    IF list = 'compared' THEN
      wanted := wanted || coalesce(nullif(need -> 'watched', 'null'), (
        SELECT jsonb_agg(attname) FROM pg_attribute WHERE attrelid = rel AND attnum > 0 AND NOT attisdropped));
    END IF;
    layout := layout || jsonb_build_object(list, (
      WITH kept AS (SELECT place, name FROM warmer_feed.columns(rel, layout, list))
      SELECT coalesce(jsonb_agg(name ORDER BY place, name), '[]') FROM (
        TABLE kept UNION
        SELECT NULL, name FROM jsonb_array_elements_text(wanted) name
        WHERE NOT EXISTS (SELECT FROM kept WHERE kept.name = name.name)
      ) slots));
  END LOOP;
  layout := layout || jsonb_build_object('numbers', (
    SELECT coalesce(jsonb_object_agg(attname, attnum), '{}') FROM pg_attribute
    WHERE attrelid = rel AND layout -> 'compared' @> to_jsonb(attname)));

  EXECUTE format('CREATE OR REPLACE FUNCTION warmer_feed.record_%s() RETURNS trigger LANGUAGE plpgsql'
    ' SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS %L', source, warmer_feed.body(rel, layout, source));
  -- Whoever adds a partition needs the right, and nobody else should put the function on a table.
  EXECUTE format('REVOKE ALL ON FUNCTION warmer_feed.record_%1$s FROM PUBLIC;'
    ' GRANT EXECUTE ON FUNCTION warmer_feed.record_%1$s TO %2$s',
    source, (SELECT relowner::regrole FROM pg_class WHERE oid = rel));

  FOR t IN
    WITH parts AS (SELECT rel AS part UNION SELECT relid FROM pg_partition_tree(rel))
    SELECT part, op, name, referencing, tgtype, each_row AND op <> 'truncate' AS for_row,
      EXISTS (SELECT FROM parts p JOIN pg_trigger ON tgrelid = p.part
        WHERE tgname = name AND tgenabled <> 'A' AND (op <> 'truncate' OR p.part = parts.part)) AS disabled
    FROM parts
    JOIN (VALUES ('insert', 'NEW TABLE new_rows'), ('update', 'OLD TABLE old_rows NEW TABLE new_rows'),
      ('delete', 'OLD TABLE old_rows'), ('truncate', NULL)) ops (op, referencing) ON part = rel OR op = 'truncate'
    CROSS JOIN format('warmer_%s_%s', source, op) AS name
    LEFT JOIN pg_trigger ON tgrelid = part AND tgname = name
  LOOP
    CONTINUE WHEN (t.tgtype & 1 = 1) = t.for_row AND NOT t.disabled;
    IF (t.tgtype & 1 = 1) <> t.for_row THEN
      EXECUTE format('DROP TRIGGER %I ON %s', t.name, t.part);
    END IF;
    IF (t.tgtype & 1 = 1) IS DISTINCT FROM t.for_row THEN
      EXECUTE format('CREATE TRIGGER %I AFTER %s ON %s %s EXECUTE FUNCTION warmer_feed.record_%s()', t.name, t.op,
        t.part, CASE WHEN t.for_row THEN 'FOR EACH ROW' ELSE 'REFERENCING ' || t.referencing END, source);
    END IF;
    EXECUTE format('ALTER TABLE %s ENABLE ALWAYS TRIGGER %I', t.part, t.name);
  END LOOP;
END
$follow$;
