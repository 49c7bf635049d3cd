//go:build linux || darwin

package sqlitedb

import (
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"testing"
)

func wantPermissions(t *testing.T, want fs.FileMode, paths ...string) {
	t.Helper()
	for _, path := range paths {
		info, err := os.Stat(path)
		must(t, err)
		if got := info.Mode().Perm(); got != want {
			t.Errorf("%s has the permissions %o, want %o", path, got, want)
		}
	}
}

func TestNewFilesAndFoldersAreTheOwnersAlone(t *testing.T) {
	defer syscall.Umask(syscall.Umask(0))
	outer := filepath.Join(t.TempDir(), "outer")
	path := filepath.Join(outer, "inner", "bus.db")
	must(t, open(t, path).Write(t.Context(), Durable, insert("a", 1)))
	wantPermissions(t, 0o700, outer, filepath.Dir(path))
	wantPermissions(t, 0o600, path, path+"-wal", path+"-shm", path+"-turn")

	link, target := newPath(t), newPath(t)
	must(t, os.Symlink(target, link))
	must(t, open(t, link).Write(t.Context(), Durable, insert("a", 1)))
	wantPermissions(t, 0o600, target, target+"-wal", target+"-turn")
}

func TestAFileThatItsOwnerSharesStaysShared(t *testing.T) {
	defer syscall.Umask(syscall.Umask(0))
	path := newPath(t)
	must(t, os.WriteFile(path, nil, 0o660))
	must(t, open(t, path).Write(t.Context(), Durable, insert("a", 1)))
	wantPermissions(t, 0o660, path, path+"-wal", path+"-shm", path+"-turn")
}
