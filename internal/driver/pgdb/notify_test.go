package pgdb

import (
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/sagabus/sagabus/internal/driver/drivers"
	"github.com/sagabus/sagabus/test/testserver/postgres"
	"github.com/sagabus/sagabus/transport"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func open(t *testing.T, url string) *DB {
	t.Helper()
	db, err := Open(t.Context(), url, drivers.Settings{})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(db.release)
	return db
}

func TestASendWakesAnotherProcess(t *testing.T) {
	server := postgres.Start(t, "fsync=off")
	receiver, pooled := open(t, server.URL), open(t, server.Bouncer(t, server.URL))
	bell := receiver.Bell("work")
	defer bell.Close()
	for deadline := time.Now().Add(time.Minute); !receiver.IsListening(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("the receiver never listens")
		}
	}

	// Behind PgBouncer a process gives up listening, but it still notifies, even
	// if it closes at once.
	defer pooled.Bell("other").Close()
	pooled.finishListening()
	if _, err := pooled.Commit(t.Context(), Change{Messages: []transport.Message{{Queue: "work"}}}); err != nil {
		t.Fatal(err)
	}
	pooled.release()
	if !bell.Wait(t.Context(), time.Minute) {
		t.Error("the bell did not ring")
	}
}
