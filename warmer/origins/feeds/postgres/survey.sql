-- Each needed table and its descendants, itself first. It reads only the catalogue, and so waits for no lock.
WITH RECURSIVE family (name, rel, root, link) AS (
  SELECT name, c.oid, true, ''
  FROM jsonb_array_elements_text({names}) name
  JOIN pg_namespace n ON nspname = (parse_ident(name))[1]::name
  JOIN pg_class c ON relnamespace = n.oid AND relname = (parse_ident(name))[2]::name
  UNION
  SELECT name, inhrelid, false, i.xmin::text FROM family JOIN pg_inherits i ON inhparent = rel
)
SELECT name, format('%I.%I', nspname, relname), rel::bigint, link, relkind::text, relfilenode::bigint,
  c.xmin::text,
  root OR NOT relispartition,
  EXISTS (SELECT FROM pg_inherits WHERE inhrelid = rel) OR EXISTS (SELECT FROM pg_inherits WHERE inhparent = rel)
    OR EXISTS (SELECT FROM pg_subscription_rel WHERE srrelid = rel),
  CASE WHEN relpersistence = 'u' THEN (SELECT extract(epoch FROM stats_reset)::text FROM pg_stat_bgwriter) END,
  CASE WHEN root OR NOT relispartition THEN (
    SELECT json_agg(json_build_array(attname, attnum, concat_ws(' ', attnum, atttypid, atttypmod, attcollation),
      a.xmin::text))
    FROM pg_attribute a WHERE attrelid = rel AND attnum > 0 AND NOT attisdropped) END,
  (SELECT json_agg(json_build_array(substr(proname, 8), tgtype, tgenabled, concat(t.oid, ' ', t.xmin),
      CASE WHEN tgparentid = 0 AND tgtype & 16 > 0 THEN split_part(prosrc, E'\n', 1) END) ORDER BY tgname)
    FROM pg_trigger t JOIN pg_proc p ON p.oid = tgfoid
    WHERE tgrelid = rel AND pronamespace = to_regnamespace('warmer_feed'))
FROM family JOIN pg_class c ON c.oid = rel JOIN pg_namespace n ON n.oid = relnamespace
ORDER BY root DESC, rel
