//go:build linux

package crash

import (
	"errors"
	"fmt"
	"path/filepath"
	"syscall"
	"testing"
)

// disk is a folder that can run out of space.
type disk struct {
	dir string
	// fill is repeated for as long as the disk is to stay full.
	fill, free func(*fleet) error
}

// newDisk mounts a tmpfs. Where that is not allowed, a limit on the size of the
// workers' files stands in.
func newDisk(t *testing.T) *disk {
	dir := t.TempDir()
	const roomy = "size=2g"
	if !*mayMount || syscall.Mount("tmpfs", dir, "tmpfs", 0, roomy) != nil {
		t.Log("the full disk is a file size limit")
		return &disk{
			dir:  dir,
			fill: func(f *fleet) error { f.tell(limitFiles); return nil },
			free: func(f *fleet) error { f.tell(freeFiles); return nil },
		}
	}
	t.Log("the full disk is a tmpfs")
	t.Cleanup(func() { must(t, syscall.Unmount(dir, syscall.MNT_DETACH)) })
	resize := func(size string) error { return syscall.Mount("", dir, "", syscall.MS_REMOUNT, size) }
	return &disk{
		dir: dir,
		fill: func(*fleet) error {
			var usage syscall.Statfs_t
			if err := syscall.Statfs(dir, &usage); err != nil {
				return err
			}
			err := resize(fmt.Sprint("nr_blocks=", usage.Blocks-usage.Bfree))
			if errors.Is(err, syscall.EINVAL) {
				return nil // the files have just grown
			}
			return err
		},
		free: func(*fleet) error { return resize(roomy) },
	}
}

func sqliteIn(dir string) string { return "sqlite:" + filepath.Join(dir, "bus.db") }
