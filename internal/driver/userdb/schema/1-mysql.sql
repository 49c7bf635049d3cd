-- The tables of Sagabus's outbox and inbox, version 1. Times are Unix microseconds.
-- Messages that are committed and not yet sent. due_at is 0 for a row that may go now.
CREATE TABLE IF NOT EXISTS sagabus_outbox (
  id           BIGINT NOT NULL AUTO_INCREMENT PRIMARY KEY,
  due_at       BIGINT NOT NULL DEFAULT 0,
  created_at   BIGINT NOT NULL,
  writer       BIGINT NOT NULL,
  session      BIGINT,
  size         INT NOT NULL,
  bus          VARBINARY(128) NOT NULL,
  destination  BLOB NOT NULL,
  message_type BLOB NOT NULL,
  reason       BLOB,
  parts        VARBINARY(36),
  record       MEDIUMBLOB NOT NULL,
  INDEX sagabus_outbox_due (bus, due_at, id),
  INDEX sagabus_outbox_session (session, due_at, id)
) ENGINE = InnoDB;

-- A transaction locks a session's row before it sends in it, so ids rise in commit order.
CREATE TABLE IF NOT EXISTS sagabus_outbox_sessions (
  session BIGINT NOT NULL PRIMARY KEY,
  used_at BIGINT NOT NULL
) ENGINE = InnoDB;

-- What follows the first MiB of a record, so that no statement passes max_allowed_packet.
CREATE TABLE IF NOT EXISTS sagabus_outbox_parts (
  owner  VARBINARY(36) NOT NULL,
  number INT NOT NULL,
  data   MEDIUMBLOB NOT NULL,
  PRIMARY KEY (owner, number)
) ENGINE = InnoDB;

-- One mark for each message that a transactional handler has handled, with its sends.
CREATE TABLE IF NOT EXISTS sagabus_inbox (
  id         VARBINARY(36) NOT NULL PRIMARY KEY,
  handled_at BIGINT NOT NULL,
  bus        VARBINARY(128) NOT NULL,
  service    VARBINARY(128) NOT NULL,
  record     MEDIUMBLOB,
  INDEX sagabus_inbox_age (bus, service, handled_at)
) ENGINE = InnoDB;

-- The version, the relay's lease and announced purges.
CREATE TABLE IF NOT EXISTS sagabus_outbox_state (
  name     VARBINARY(300) NOT NULL PRIMARY KEY,
  value    BIGINT NOT NULL,
  until_at BIGINT NOT NULL
) ENGINE = InnoDB;

INSERT IGNORE INTO sagabus_outbox_state VALUES ('version', 1, 0);
