package sqlitedb

import (
	"fmt"
	"os"

	"github.com/sagabus/sagabus/transport"
)

// spareBytes is the room that large writes leave for small ones.
const spareBytes = 4 << 20

// CheckRoom is for a large write, and refuses it while the disk still has room for
// the log, for moving the log into the file, and for small writes. On a disk that
// is quite full, SQLite could not even delete what filled it.
func (db *DB) CheckRoom(c *Conn) error { return checkRoom(c, db.file.path, freeBytes(db.file.path)) }

func checkRoom(c *Conn, path string, free int64) error {
	const plenty = 1 << 30
	if free > plenty {
		return nil
	}
	var used int64
	if _, err := c.One(`SELECT (page_count - freelist_count) * page_size FROM pragma_page_count, pragma_freelist_count, pragma_page_size`, nil, &used); err != nil {
		return err
	}
	if free+sizeOf(path)+min(sizeOf(path+"-wal"), maxLogBytes) < used+maxLogBytes+spareBytes {
		return fmt.Errorf("%w: the disk's last %d MiB are kept for small messages; free some space", transport.ErrFull, (maxLogBytes+spareBytes)>>20)
	}
	return nil
}

func sizeOf(path string) int64 {
	info, err := os.Stat(path)
	if err != nil {
		return 0
	}
	return info.Size()
}
