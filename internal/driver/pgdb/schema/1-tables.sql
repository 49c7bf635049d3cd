-- A name may stand here twice. With a unique index, a transaction that is first to
-- send to a queue would block every other sender to it until it ends.
CREATE TABLE {schema}.queues (name text COLLATE "C" NOT NULL);
CREATE INDEX queues_name ON {schema}.queues (name);

-- A lease changes no indexed column, and each page keeps room for a second version
-- of its rows, so a receive writes nothing to the index.
CREATE TABLE {schema}.messages (
  id bigint GENERATED ALWAYS AS IDENTITY (CACHE 100),
  due_at timestamptz NOT NULL,
  enqueued_at timestamptz NOT NULL DEFAULT now(),
  leased_until timestamptz NOT NULL DEFAULT '-infinity',
  receipt bigint NOT NULL DEFAULT 0,
  deliveries int NOT NULL DEFAULT 0,
  queue text COLLATE "C" NOT NULL,
  body bytea NOT NULL,
  PRIMARY KEY (queue, due_at, id)
) WITH (
  fillfactor = 50, vacuum_index_cleanup = on, vacuum_truncate = false,
  autovacuum_vacuum_scale_factor = 0.02, autovacuum_vacuum_threshold = 2000, autovacuum_vacuum_cost_delay = 0
);

CREATE TABLE {schema}.records (
  version bigint NOT NULL,
  path bytea PRIMARY KEY,
  value bytea NOT NULL
) WITH (fillfactor = 85, autovacuum_vacuum_scale_factor = 0.05, autovacuum_vacuum_threshold = 2000);

-- A blob has a path once it is whole. Until then, and once it is replaced or
-- deleted, it has the time from which its chunks may be removed.
CREATE TABLE {schema}.blobs (
  id bigint PRIMARY KEY,
  discard_at timestamptz,
  chunks int NOT NULL,
  path bytea UNIQUE
) WITH (autovacuum_vacuum_scale_factor = 0.05);
CREATE INDEX blobs_discard_at ON {schema}.blobs (discard_at) WHERE discard_at IS NOT NULL;

CREATE TABLE {schema}.chunks (
  blob bigint,
  number int,
  data bytea NOT NULL,
  PRIMARY KEY (blob, number)
) WITH (autovacuum_vacuum_scale_factor = 0.05, toast.autovacuum_vacuum_scale_factor = 0.05);
ALTER TABLE {schema}.chunks ALTER data SET STORAGE EXTERNAL;
