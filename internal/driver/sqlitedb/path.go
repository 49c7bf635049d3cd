package sqlitedb

import (
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"strings"
)

// Scheme starts the URL of an embedded database.
const Scheme = "sqlite"

// Path returns the absolute path that sqlite:PATH or sqlite://PATH names.
// Nothing in PATH is decoded.
func Path(rawURL string) (string, error) {
	scheme, path, _ := strings.Cut(strings.TrimSpace(rawURL), ":")
	path = strings.TrimPrefix(strings.TrimSpace(path), "//")
	if rest := strings.TrimPrefix(path, "/"); filepath.VolumeName(rest) != "" {
		path = rest // sqlite:///C:/bus.db
	}
	switch {
	case !strings.EqualFold(scheme, Scheme) || path == "":
		return "", errors.New("a SQLite URL is sqlite:PATH, such as sqlite:data/bus.db")
	case path == ":memory:":
		return "", errors.New("sqlite::memory: would lose messages; name a file, such as sqlite:data/bus.db")
	case os.IsPathSeparator(path[len(path)-1]):
		return "", fmt.Errorf("%q: %w", path, errFolder)
	}
	return filepath.Abs(path)
}

var errFolder = errors.New("this is a folder; name a file in it, such as bus.db")

// locate creates the file and its folders if they are missing, and resolves links,
// so that all names of one file share a writer. The caller holds filesMu.
func locate(path string) (string, error) {
	info, err := os.Stat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		if err := createPrivate(path); err != nil {
			return "", fmt.Errorf("%w; %s", err, mustBeWritable)
		}
	case err != nil:
		return "", err
	case info.IsDir():
		return "", errFolder
	case !info.Mode().IsRegular(), info.Size() == 1: // SQLite would overwrite a file of one byte
		return "", errNotDatabase
	}
	return filepath.EvalSymlinks(path)
}

const mustBeWritable = "this program must be able to write the file and its folder"

// createPrivate makes an empty file that only its owner can read. SQLite would let
// everyone read it, and gives the log and its index the permissions of this file.
//
// A file that exists must never be opened like this. On Unix, closing it would drop
// the locks that SQLite holds for this process.
func createPrivate(path string) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	f, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	return f.Close()
}

func dataSource(path string, pragmas ...string) string {
	source := url.URL{
		Scheme:   "file",
		Path:     "/" + strings.TrimPrefix(filepath.ToSlash(path), "/"),
		RawQuery: url.Values{"_pragma": pragmas}.Encode(),
	}
	return source.String()
}
