FOR wanted IN SELECT key AS name, value AS need FROM jsonb_each(needs) ORDER BY key LOOP
  IF to_regclass(wanted.name) IS NULL THEN
    RAISE 'the table % does not exist; run the migration that creates it first', wanted.name;
  END IF;
  SELECT name INTO missing
  FROM jsonb_array_elements_text(
    (wanted.need -> 'recorded') || coalesce(nullif(wanted.need -> 'watched', 'null'), '[]')) name
  WHERE NOT EXISTS (
    SELECT FROM pg_attribute WHERE attrelid = to_regclass(wanted.name) AND attname = name AND attnum > 0);
  IF FOUND THEN
    RAISE '% does not have the column "%"; run the migration that adds it first', wanted.name, missing;
  END IF;
  FOR member IN
    WITH RECURSIVE family (rel) AS (
      SELECT to_regclass(wanted.name)::oid UNION SELECT inhrelid FROM family JOIN pg_inherits ON inhparent = rel)
    SELECT rel::regclass, relkind, relispartition AND rel <> to_regclass(wanted.name) AS inherits_triggers
    FROM family JOIN pg_class ON oid = rel
  LOOP
    IF member.relkind NOT IN ('r', 'p', 'm') THEN
      RAISE '% is not a table whose writes triggers can see; set `follow: false` on caches that read it',
        member.rel;
    END IF;
    CONTINUE WHEN member.relkind = 'm' OR member.inherits_triggers;
    -- Writers queue behind the locks that are held already, so all the waits share half a second.
    PERFORM set_config('lock_timeout',
      greatest(1, least(100, 500 - 1000 * extract(epoch FROM clock_timestamp() - tried_at)))::integer::text, true);
    PERFORM warmer_feed.follow(member.rel, wanted.need);
  END LOOP;
END LOOP;

IF EXISTS (SELECT FROM pg_roles WHERE rolname = follower) THEN
  EXECUTE format('GRANT USAGE ON SCHEMA warmer_feed TO %1$I;'
    ' GRANT SELECT, DELETE ON warmer_feed.changes TO %1$I;'
    ' GRANT SELECT, INSERT, UPDATE, DELETE ON warmer_feed.backlog, warmer_feed.consumers TO %1$I;'
    ' GRANT SELECT, UPDATE ON ALL SEQUENCES IN SCHEMA warmer_feed TO %1$I', follower);
END IF;
