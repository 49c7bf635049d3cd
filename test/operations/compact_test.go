package operations

import (
	"bytes"
	"io"

	"github.com/sagabus/sagabus/internal/driver/sqlitedb"
	"github.com/sagabus/sagabus/test/internal/rig"
)

func compactsAFileInUse(s shell) {
	s.Must(s.Backend().PutBlob(s.Context(), "files/kept", bytes.NewReader([]byte("kept"))))
	s.Enqueue("waiting", []byte("a message"))
	db, err := sqlitedb.Open(s.Context(), s.URL)
	s.Must(err)
	defer db.Close()
	// This is too little for the file to shrink by itself meanwhile.
	const peak = 3 << 20
	for _, statement := range []string{"INSERT INTO records VALUES ('peak', 1, zeroblob(?))", "DELETE FROM records WHERE length(value) = ?"} {
		s.Must(db.Write(s.Context(), sqlitedb.Durable, func(c *sqlitedb.Conn) error {
			_, err := c.Exec(statement, peak)
			return err
		}))
	}
	files := decoded[[]struct{ BytesBefore, BytesAfter int64 }](s, "compact")
	if len(files) != 1 || files[0].BytesBefore < peak || files[0].BytesAfter > 256<<10 || db.Size() != files[0].BytesAfter {
		s.Errorf("it reports %+v, and the file takes %d bytes", files, db.Size())
	}
	blob, err := s.Backend().OpenBlob(s.Context(), "files/kept")
	s.Must(err)
	defer blob.Close()
	content, err := io.ReadAll(blob)
	s.Must(err)
	rig.Equal(s.Rig, "what is left", []string{string(content), string(s.Take("waiting", 1)[0])}, []string{"kept", "a message"})
	s.says(3, "compact --url sqlite:"+s.TempDir()+"/missing.db", "there is no file")
}
