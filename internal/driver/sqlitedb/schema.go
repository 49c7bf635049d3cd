package sqlitedb

import (
	"errors"
	"fmt"
)

const (
	applicationID = 0x53474253 // "SGBS"
	schemaVersion = 1
)

// Tables with large values have row ids and a separate index, because SQLite
// reads the whole of a WITHOUT ROWID row to compare its key. Times are Unix
// microseconds.
const schema = `
CREATE TABLE queues (
	id   INTEGER PRIMARY KEY,
	name TEXT NOT NULL UNIQUE
);
CREATE TABLE messages (
	id          INTEGER PRIMARY KEY,
	queue       INTEGER NOT NULL,
	visible_at  INTEGER NOT NULL,
	receipt     INTEGER NOT NULL,
	deliveries  INTEGER NOT NULL,
	enqueued_at INTEGER NOT NULL,
	body        BLOB NOT NULL
);
CREATE INDEX messages_due ON messages (queue, visible_at);

CREATE TABLE records (
	path    TEXT NOT NULL UNIQUE,
	version INTEGER NOT NULL,
	value   BLOB NOT NULL
);

CREATE TABLE blobs (
	container TEXT NOT NULL,
	name      TEXT NOT NULL,
	content   INTEGER NOT NULL,
	chunks    INTEGER NOT NULL,
	PRIMARY KEY (container, name)
) WITHOUT ROWID;
CREATE TABLE chunks (
	content  INTEGER NOT NULL,
	position INTEGER NOT NULL,
	data     BLOB NOT NULL,
	UNIQUE (content, position)
);
CREATE TABLE loose_contents (
	content    INTEGER PRIMARY KEY,
	discard_at INTEGER NOT NULL
);`

var (
	errNotDatabase = errors.New("this is not a SQLite database; name a new file, or one that Sagabus made")
	errForeign     = errors.New("this database belongs to another program; give Sagabus a file of its own")
)

// inspect refuses a database that this build must not touch.
func inspect(c *Conn) (isEmpty bool, err error) {
	var application, version, objects int
	_, err = c.One(`SELECT application_id, user_version, (SELECT count(*) FROM sqlite_schema)
		FROM pragma_application_id, pragma_user_version`, nil, &application, &version, &objects)
	switch {
	case err != nil:
		return false, err
	case application == 0 && version == 0 && objects == 0:
		return true, nil
	case application != applicationID:
		return false, errForeign
	case version > schemaVersion:
		return false, fmt.Errorf("a newer Sagabus wrote this database (schema version %d, and this build knows %d); upgrade this program", version, schemaVersion)
	}
	return false, nil
}

// setUp makes the database ready. After an error the connection must be
// closed, which also ends its transaction.
func setUp(c *Conn) error {
	isEmpty, err := inspect(c)
	if err != nil {
		return err
	}
	if isEmpty {
		// This lets the file shrink. It has an effect only before the first page is written.
		if err := c.script("PRAGMA auto_vacuum = INCREMENTAL"); err != nil {
			return err
		}
	}
	if err := c.script("PRAGMA journal_mode = WAL"); err != nil || !isEmpty {
		return err
	}
	if err := c.script("BEGIN IMMEDIATE"); err != nil {
		return err
	}
	// Another process may have been first.
	if isEmpty, err = inspect(c); err != nil {
		return err
	}
	if !isEmpty {
		return c.script("ROLLBACK")
	}
	return c.script(fmt.Sprintf("%s PRAGMA application_id = %d; PRAGMA user_version = %d; COMMIT", schema, applicationID, schemaVersion))
}
