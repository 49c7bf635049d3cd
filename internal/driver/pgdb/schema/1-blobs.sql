-- Removes some chunks that nothing needs, and tells whether there may be more.
CREATE FUNCTION {schema}.sweep_blobs() RETURNS boolean LANGUAGE plpgsql {by_index} AS $$
DECLARE
  budget int := 32;
  dead {schema}.blobs;
BEGIN
  WHILE budget > 0 LOOP
    SELECT * INTO dead FROM {schema}.blobs WHERE discard_at < now() ORDER BY discard_at LIMIT 1 FOR UPDATE SKIP LOCKED;
    IF NOT FOUND THEN
      RETURN false;
    END IF;
    DELETE FROM {schema}.chunks WHERE blob = dead.id AND number >= dead.chunks - budget;
    IF dead.chunks > budget THEN
      UPDATE {schema}.blobs SET chunks = chunks - budget, discard_at = '-infinity' WHERE id = dead.id;
    ELSE
      DELETE FROM {schema}.blobs WHERE id = dead.id;
    END IF;
    budget := budget - dead.chunks;
  END LOOP;
  RETURN true;
END $$;

-- Gives a path to a blob, or to none, in place of the blob that has it. The result
-- is that of sweep_blobs.
CREATE FUNCTION {schema}.name_blob(blob_id bigint, blob_path bytea) RETURNS boolean LANGUAGE plpgsql {by_index} AS $$
BEGIN
  PERFORM {schema}.set_durable(true), pg_advisory_xact_lock(hashtextextended(encode(blob_path, 'hex'), 0));
  UPDATE {schema}.blobs SET path = NULL, discard_at = '-infinity' WHERE path = blob_path;
  UPDATE {schema}.blobs SET path = blob_path, discard_at = NULL WHERE id = blob_id;
  RETURN {schema}.sweep_blobs();
END $$;

-- Adds a chunk to an upload. The last one comes with a path, and only it waits for
-- the disk: the count shows whether a crash took an earlier one.
CREATE FUNCTION {schema}.add_chunk(blob_id bigint, chunk_number int, chunk bytea, blob_path bytea) RETURNS boolean
LANGUAGE plpgsql {by_index} AS $$
BEGIN
  IF chunk_number = 0 THEN
    INSERT INTO {schema}.blobs (id, discard_at, chunks) VALUES (blob_id, now() + interval '1 hour', 1);
  ELSE
    UPDATE {schema}.blobs SET discard_at = now() + interval '1 hour', chunks = chunks + 1
    WHERE id = blob_id AND chunks = chunk_number AND isfinite(discard_at);
  END IF;
  IF NOT FOUND THEN
    RAISE 'the upload stalled for over an hour, or the server restarted during it: put the blob again';
  END IF;
  INSERT INTO {schema}.chunks (blob, number, data) VALUES (blob_id, chunk_number, chunk);
  IF blob_path IS NOT NULL THEN
    RETURN {schema}.name_blob(blob_id, blob_path);
  END IF;
  PERFORM {schema}.set_durable(false);
  RETURN false;
END $$;
