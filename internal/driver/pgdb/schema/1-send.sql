-- Sends a message if the caller's transaction commits, and returns the message's id.
-- It notifies nobody, since that would make the callers' commits wait for each other.
CREATE FUNCTION {schema}.send(
  service text, type text, body text,
  id text DEFAULT NULL, headers jsonb DEFAULT NULL, delay interval DEFAULT NULL, prefix text DEFAULT NULL
) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
  spaces CONSTANT text := E' \t\r\n';
  stamp CONSTANT text := 'YYYY-MM-DD"T"HH24:MI:SS.US"Z"';
  sent timestamptz := clock_timestamp();
  target text COLLATE "C" := lower(btrim(service, spaces) COLLATE "C");
  environment text COLLATE "C" := nullif(rtrim(lower(btrim(prefix, spaces) COLLATE "C"), '-'), '');
  longest int := CASE WHEN target LIKE '%-poison' THEN 63 ELSE 56 END - coalesce(length(environment) + 1, 0);
  problem text;
  envelope bytea;
BEGIN
  id := coalesce(id, gen_random_uuid()::text);
  headers := nullif(nullif(headers, 'null'), '{}');
  problem := CASE
    WHEN environment !~ '^[a-z][a-z0-9]{0,15}$' THEN
      format('%L is not a name prefix: use up to 16 letters and digits, starting with a letter', left(prefix, 80))
    WHEN target IS NULL OR length(target) NOT BETWEEN 3 AND longest OR target !~ '^[a-z0-9]+(-[a-z0-9]+)*$' THEN
      format('%L is not a service name: use 3 to %s letters, digits and single inner hyphens', left(service, 80), longest)
    WHEN coalesce(octet_length(btrim(type, spaces)), 0) NOT BETWEEN 1 AND 1024 OR btrim(type, spaces) ~ '[[:cntrl:]]' THEN
      format('the type is %L: use the name of a message, such as order.Place, in 1 to 1024 bytes without control characters', left(type, 80))
    WHEN octet_length(id) NOT BETWEEN 1 AND 1024 OR id ~ '[[:cntrl:]]' THEN
      format('the id is %L: use 1 to 1024 bytes without control characters, or leave it out', left(id, 80))
    WHEN body IS NULL THEN 'the body is NULL: pass JSON, such as ''{}'''
    WHEN jsonb_typeof(headers) <> 'object' OR jsonb_path_exists(headers, 'strict $.* ? (@.type() != "string")', silent => true) THEN
      'the headers must be a JSON object of strings, such as ''{"tenant": "a"}'''
    WHEN headers ? '' THEN 'a header has an empty name: give it one'
    WHEN octet_length(headers::text) > 32768 THEN 'the headers are over 32 KiB: move data to the body'
    WHEN delay < interval '0' OR delay > interval '100 years' THEN format('the delay is %s: use one from zero to 100 years', delay)
    WHEN octet_length(body) > 200 * 1024 THEN
      format('the body has %s bytes, and the limit is 200 KiB: send a key to the data instead', octet_length(body))
  END;
  IF problem IS NOT NULL THEN
    RAISE invalid_parameter_value USING MESSAGE = 'sagabus.send: ' || problem;
  END IF;

  envelope := convert_to(left(json_strip_nulls(json_build_object(
    'specversion', '1.0', 'id', id, 'source', 'sql', 'type', btrim(type, spaces), 'correlationid', id,
    'time', to_char(sent AT TIME ZONE 'UTC', stamp), 'sbdue', to_char((sent + nullif(delay, '0')) AT TIME ZONE 'UTC', stamp),
    'sagabus', 1, 'headers', headers::text))::text, -1) || ',"data":' || body::json::text || '}', 'UTF8');
  IF octet_length(envelope) > 256 * 1024 THEN
    RAISE invalid_parameter_value USING MESSAGE = 'sagabus.send: the body and the headers are over 256 KiB together: send a key to the data instead';
  END IF;
  target := concat_ws('-', environment, target);
  INSERT INTO {schema}.queues SELECT target WHERE NOT EXISTS (SELECT FROM {schema}.queues WHERE name = target);
  INSERT INTO {schema}.messages (queue, due_at, enqueued_at, body) VALUES (target, sent + coalesce(delay, '0'), sent, envelope);
  RETURN id;
END $$;

CREATE FUNCTION {schema}.send(
  service text, type text, body json,
  id text DEFAULT NULL, headers jsonb DEFAULT NULL, delay interval DEFAULT NULL, prefix text DEFAULT NULL
) RETURNS text LANGUAGE sql RETURN {schema}.send(service, type, body::text, id, headers, delay, prefix);

CREATE FUNCTION {schema}.send(
  service text, type text, body jsonb,
  id text DEFAULT NULL, headers jsonb DEFAULT NULL, delay interval DEFAULT NULL, prefix text DEFAULT NULL
) RETURNS text LANGUAGE sql RETURN {schema}.send(service, type, body::text, id, headers, delay, prefix);
