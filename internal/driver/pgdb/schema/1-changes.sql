-- Sets whether this transaction waits for the disk. A stricter setting stays.
CREATE FUNCTION {schema}.set_durable(durable boolean) RETURNS text LANGUAGE sql
RETURN CASE
  WHEN NOT durable THEN set_config('synchronous_commit', 'off', true)
  WHEN current_setting('synchronous_commit') = 'off' THEN set_config('synchronous_commit', 'on', true)
END;

-- Applies the changes of many callers. A caller with a failed condition changes
-- nothing, and the others go on. The results are positions in the arrays.
--
-- Rows and leases come sorted. All existing rows are locked first and all new ones
-- inserted next, so two calls cannot deadlock. If another call inserts the same row
-- meanwhile, this one fails as a whole and is repeated.
CREATE FUNCTION {schema}.apply_changes(
  durable boolean, new_version bigint,
  row_callers int[], row_actions text[], row_paths bytea[], row_versions bigint[], row_values bytea[],
  send_callers int[], send_queues text[], send_bodies bytea[], send_delays bigint[], send_creates boolean[],
  lease_callers int[], lease_actions text[], lease_queues text[], lease_dues timestamptz[], lease_ids bigint[],
  lease_receipts bigint[], lease_delays bigint[], lease_bodies bytea[],
  OUT conflicts int[], OUT unsent int[], OUT lost int[]
) LANGUAGE plpgsql {by_index} SET lock_timeout = '10s' AS $$
DECLARE
  ignored text := {schema}.set_durable(durable);
  failed int[] := '{}';
  places tid[];
  missing text[];
BEGIN
  IF cardinality(row_paths) > 0 THEN
    SELECT array_agg(place ORDER BY n), array_agg(n) FILTER (WHERE NOT holds), coalesce(array_agg(caller) FILTER (WHERE NOT holds), '{}')
    INTO places, conflicts, failed
    FROM (
      SELECT o.n, o.caller, r.place, CASE o.action
        WHEN 'put' THEN true
        WHEN 'insert' THEN r.place IS NULL
        WHEN 'delete any' THEN r.place IS NOT NULL
        ELSE r.version IS NOT DISTINCT FROM o.version END AS holds
      FROM unnest(row_callers, row_actions, row_paths, row_versions) WITH ORDINALITY o(caller, action, path, version, n)
      LEFT JOIN LATERAL (SELECT ctid AS place, version FROM {schema}.records WHERE path = o.path FOR UPDATE) r ON true
    ) checked;

    IF row_actions && '{insert,put}' THEN
      INSERT INTO {schema}.records (version, path, value)
      SELECT new_version, o.path, o.value FROM unnest(row_callers, places, row_paths, row_values) o(caller, place, path, value)
      WHERE o.place IS NULL AND o.caller <> ALL (failed);
    END IF;
    IF row_actions && '{update,put}' THEN
      UPDATE {schema}.records r SET version = new_version, value = o.value
      FROM unnest(row_callers, places, row_actions, row_values) o(caller, place, action, value)
      WHERE r.ctid = o.place AND o.action IN ('update', 'put') AND o.caller <> ALL (failed);
    END IF;
    IF row_actions && '{delete,delete any}' THEN
      DELETE FROM {schema}.records r USING unnest(row_callers, places, row_actions) o(caller, place, action)
      WHERE r.ctid = o.place AND o.action IN ('delete', 'delete any') AND o.caller <> ALL (failed);
    END IF;
  END IF;

  IF cardinality(send_queues) > 0 THEN
    missing := ARRAY(
      SELECT s.queue FROM (SELECT DISTINCT unnest(send_queues) COLLATE "C") s(queue)
      WHERE (SELECT true FROM {schema}.queues WHERE name = s.queue LIMIT 1) IS NULL);
    IF cardinality(missing) > 0 THEN
      INSERT INTO {schema}.queues
      SELECT DISTINCT s.queue FROM unnest(send_callers, send_queues, send_creates) s(caller, queue, creates)
      WHERE s.creates AND s.queue = ANY (missing) AND s.caller <> ALL (failed);
      unsent := ARRAY(
        SELECT s.n FROM unnest(send_queues, send_creates) WITH ORDINALITY s(queue, creates, n)
        WHERE NOT s.creates AND s.queue = ANY (missing));
    END IF;
    INSERT INTO {schema}.messages (queue, due_at, body)
    SELECT s.queue, clock_timestamp() + s.delay * interval '1 microsecond', s.body
    FROM unnest(send_callers, send_queues, send_bodies, send_delays, send_creates) s(caller, queue, body, delay, creates)
    WHERE s.caller <> ALL (failed) AND (s.creates OR s.queue <> ALL (missing));
  END IF;

  IF cardinality(lease_ids) > 0 THEN
    SELECT array_agg(m.place ORDER BY l.n), array_agg(l.n) FILTER (WHERE m.place IS NULL) INTO places, lost
    FROM unnest(lease_callers, lease_queues, lease_dues, lease_ids, lease_receipts) WITH ORDINALITY l(caller, queue, due_at, id, receipt, n)
    LEFT JOIN LATERAL (
      SELECT ctid AS place FROM {schema}.messages
      WHERE queue = l.queue AND due_at = l.due_at AND id = l.id AND receipt = l.receipt AND l.caller <> ALL (failed) FOR UPDATE
    ) m ON true;

    IF 'ack' = ANY (lease_actions) THEN
      DELETE FROM {schema}.messages m USING unnest(places, lease_actions) l(place, action)
      WHERE m.ctid = l.place AND l.action = 'ack';
    END IF;
    IF 'renew' = ANY (lease_actions) THEN
      UPDATE {schema}.messages m SET leased_until = clock_timestamp() + l.delay * interval '1 microsecond'
      FROM unnest(places, lease_actions, lease_delays) l(place, action, delay)
      WHERE m.ctid = l.place AND l.action = 'renew';
    END IF;
    IF 'requeue' = ANY (lease_actions) THEN
      UPDATE {schema}.messages m
      SET due_at = clock_timestamp() + l.delay * interval '1 microsecond', leased_until = '-infinity', receipt = 0, body = coalesce(l.body, m.body)
      FROM unnest(places, lease_actions, lease_delays, lease_bodies) l(place, action, delay, body)
      WHERE m.ctid = l.place AND l.action = 'requeue';
    END IF;
  END IF;
END $$;
