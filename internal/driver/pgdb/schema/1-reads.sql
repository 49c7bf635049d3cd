-- Leases up to "wanted" messages that became due at "since" or later. The row with
-- no id tells the server's time, how long the search took, and, if too few were
-- found, when the next message is due.
CREATE FUNCTION {schema}.claim(from_queue text, since timestamptz, wanted int, lease bigint, new_receipt bigint)
RETURNS TABLE (id bigint, due_at timestamptz, enqueued_at timestamptz, deliveries int, body bytea, search_micros bigint)
LANGUAGE plpgsql {by_index} AS $$
DECLARE
  ignored text := {schema}.set_durable(false);
  began timestamptz := clock_timestamp();
  places tid[];
BEGIN
  places := ARRAY(
    SELECT m.ctid FROM {schema}.messages m
    WHERE m.queue = from_queue AND m.due_at >= since AND m.due_at <= began AND m.leased_until <= began
    ORDER BY m.due_at, m.id LIMIT wanted FOR UPDATE SKIP LOCKED);
  search_micros := extract(epoch FROM clock_timestamp() - began) * 1e6;
  enqueued_at := began;
  IF cardinality(places) < wanted THEN
    due_at := (SELECT m.due_at FROM {schema}.messages m WHERE m.queue = from_queue AND m.due_at > began ORDER BY m.due_at LIMIT 1);
  END IF;
  RETURN NEXT;
  IF cardinality(places) > 0 THEN
    RETURN QUERY UPDATE {schema}.messages m
    SET leased_until = clock_timestamp() + lease * interval '1 microsecond', receipt = new_receipt, deliveries = m.deliveries + 1
    WHERE m.ctid = ANY (places)
    RETURNING m.id, m.due_at, m.enqueued_at, m.deliveries, m.body, NULL::bigint;
  END IF;
END $$;

-- A server that lost its place as the primary would answer with old rows.
CREATE FUNCTION {schema}.require_primary() RETURNS void LANGUAGE plpgsql AS $$
BEGIN
  IF current_setting('transaction_read_only') = 'on' THEN
    RAISE read_only_sql_transaction USING MESSAGE = 'the server is read-only, and Sagabus needs the primary';
  END IF;
END $$;

CREATE FUNCTION {schema}.get_records(paths bytea[]) RETURNS TABLE (n bigint, version bigint, value bytea)
LANGUAGE plpgsql {by_index} AS $$
BEGIN
  PERFORM {schema}.require_primary();
  RETURN QUERY SELECT p.n, r.version, r.value FROM unnest(paths) WITH ORDINALITY p(path, n),
    LATERAL (SELECT * FROM {schema}.records WHERE path = p.path LIMIT 1) r;
END $$;

CREATE FUNCTION {schema}.list_records(low bytea, high bytea, wanted bigint) RETURNS TABLE (path bytea, version bigint, value bytea)
LANGUAGE plpgsql {by_index} AS $$
BEGIN
  PERFORM {schema}.require_primary();
  RETURN QUERY SELECT r.path, r.version, r.value FROM {schema}.records r
    WHERE r.path >= low AND r.path < high ORDER BY r.path LIMIT wanted;
END $$;
