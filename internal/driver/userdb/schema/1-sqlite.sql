-- The tables of Sagabus's outbox and inbox, version 1. Times are Unix microseconds.
-- Messages that are committed and not yet sent. due_at is 0 for a row that may go now.
CREATE TABLE IF NOT EXISTS sagabus_outbox (
  id           INTEGER PRIMARY KEY AUTOINCREMENT,
  due_at       INTEGER NOT NULL DEFAULT 0,
  created_at   INTEGER NOT NULL,
  writer       INTEGER NOT NULL,
  session      INTEGER,
  size         INTEGER NOT NULL,
  bus          TEXT NOT NULL,
  destination  TEXT NOT NULL,
  message_type TEXT NOT NULL,
  reason       TEXT,
  parts        TEXT,
  record       BLOB NOT NULL
);

CREATE INDEX IF NOT EXISTS sagabus_outbox_due ON sagabus_outbox (bus, due_at, id);

CREATE INDEX IF NOT EXISTS sagabus_outbox_session ON sagabus_outbox (session, due_at, id) WHERE session IS NOT NULL;

-- One mark for each message that a transactional handler has handled, with its sends.
CREATE TABLE IF NOT EXISTS sagabus_inbox (
  id         TEXT NOT NULL PRIMARY KEY,
  handled_at INTEGER NOT NULL,
  bus        TEXT NOT NULL,
  service    TEXT NOT NULL,
  record     BLOB
);

CREATE INDEX IF NOT EXISTS sagabus_inbox_age ON sagabus_inbox (bus, service, handled_at);

-- The version, the relay's lease and announced purges.
CREATE TABLE IF NOT EXISTS sagabus_outbox_state (
  name     TEXT NOT NULL PRIMARY KEY,
  value    INTEGER NOT NULL,
  until_at INTEGER NOT NULL
);

INSERT INTO sagabus_outbox_state VALUES ('version', 1, 0) ON CONFLICT DO NOTHING;
