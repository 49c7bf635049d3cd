package sqlitedb

import (
	"errors"
	"path/filepath"
	"testing"

	"github.com/sagabus/sagabus/transport"
)

func TestLargeWritesStopBeforeTheDiskIsFull(t *testing.T) {
	const disk = 24 << 20
	path := filepath.Join(t.TempDir(), "bus.db")
	db, err := Open(t.Context(), "sqlite:"+path)
	if err != nil {
		t.Fatal(err)
	}
	defer db.Close()
	write := func(statement string) error {
		return db.Write(t.Context(), Volatile, func(c *Conn) error {
			if _, err := c.Exec(statement); err != nil {
				return err
			}
			return checkRoom(c, path, disk-sizeOf(path)-sizeOf(path+"-wal"))
		})
	}
	const addMiB = `INSERT INTO chunks (content, position, data) VALUES (random(), 0, zeroblob(1048576))`
	written := 0
	for ; written < 24 && err == nil; written++ {
		err = write(addMiB)
	}
	if !errors.Is(err, transport.ErrFull) || written != 4 {
		t.Fatalf("write %d ended with %v, want the fourth to find no room", written, err)
	}
	if err := errors.Join(write(`DELETE FROM chunks`), write(addMiB)); err != nil {
		t.Errorf("deleting made no room: %v", err)
	}
}
