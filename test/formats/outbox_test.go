package formats

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/handlers"
	"github.com/sagabus/sagabus/outbox"
	"github.com/sagabus/sagabus/test/internal/rig"
	"github.com/sagabus/sagabus/test/internal/userdbs"
	"github.com/sagabus/sagabus/test/testserver/mariadb"
	pgtest "github.com/sagabus/sagabus/test/testserver/postgres"
)

// A fixture of the outbox is SQL: the tables as they were made, and their rows.

type outboxNote struct{ Text string }

func (outboxNote) MessageName() string { return "formats.OutboxNote" }

// longNote takes two parts on MySQL.
var longNote = strings.Repeat("n", 1<<20)

const markedMessage = `{"specversion":"1.0","id":"1","source":"fixture","type":"formats.OutboxNote"}`

// userDatabases start a server, and return what makes an empty database on it.
var userDatabases = map[string]func(*testing.T) func() userdbs.Place{
	"postgres": func(t *testing.T) func() userdbs.Place {
		server := pgtest.Start(t, "fsync=off")
		return func() userdbs.Place { return userdbs.Place{Driver: "pgx", Name: server.NewDatabase(t)} }
	},
	"mysql": func(t *testing.T) func() userdbs.Place {
		server := mariadb.Start(t)
		return func() userdbs.Place { return userdbs.Place{Driver: "mysql", Name: server.NewDatabase(t)} }
	},
	"sqlite": func(t *testing.T) func() userdbs.Place { return func() userdbs.Place { return userdbs.NewSQLite(t) } },
}

func TestAStoredOutboxIsFinished(t *testing.T) {
	for dialect, start := range userDatabases {
		t.Run(dialect, func(t *testing.T) {
			t.Parallel()
			newPlace, name := start(t), "outbox-"+dialect+".gz"
			if *record != "" {
				r := rig.On(t, "memory")
				save(r, filepath.Join("testdata", *record, name), recordOutbox(r, newPlace()))
			}
			fixtures, err := filepath.Glob(filepath.Join("testdata", "*", name))
			if len(fixtures) == 0 {
				t.Fatal("no fixture was found", err)
			}
			isRecorded := false
			for _, path := range fixtures {
				r, place := rig.On(t, "memory"), newPlace()
				script := string(load(r, path))
				isRecorded = isRecorded || strings.HasPrefix(script, place.Database(nil).Schema())
				finishOutbox(r, place, script)
			}
			if !isRecorded {
				t.Error("the tables have changed: give them a new version, and record a fixture of it")
			}
		})
	}
}

func noting(r *rig.Rig, o *outbox.Outbox[*sql.Tx], text string) *handlers.HandlersContainer {
	c := r.Container("books")
	outbox.RegisterFunc(c, o, func(_ context.Context, _ *sql.Tx, b *bus.Bus, _ outboxNote) error {
		return b.Send(outboxNote{text}, "replayed")
	}, handlers.Named("book"))
	r.Cleanup(func() { r.Stop(c) })
	return c
}

func recordOutbox(r *rig.Rig, place userdbs.Place) []byte {
	ctx, db := r.Context(), place.Open(r.T)
	o, err := outbox.Open(ctx, r.Backend(), place.Database(db), outbox.WithBusName("kept"), outbox.WithoutRelay())
	r.Must(err)
	tx, err := db.BeginTx(ctx, nil)
	r.Must(err)
	r.Must(errors.Join(
		o.Send(ctx, tx, outboxNote{"first"}, "out", bus.InSession("s"), bus.WithHeader("tenant", "a")),
		o.Publish(ctx, tx, outboxNote{longNote}, "news", bus.InSession("s")),
		o.Send(ctx, tx, outboxNote{"delayed"}, "delayed", bus.After(time.Second)),
		o.Send(ctx, tx, outboxNote{}, "temporary-gone"),
		tx.Commit(), noting(r, o, "from the mark").Handle(ctx, []byte(markedMessage))))
	_, err = db.ExecContext(ctx, "UPDATE sagabus_outbox SET due_at = 9223372036854775807, reason = 'the queue is gone' WHERE destination = 'temporary-gone'")
	r.Must(err)

	script := place.Database(nil).Schema() + dumpRows(r, db, place, "sagabus_outbox") + dumpRows(r, db, place, "sagabus_inbox")
	switch place.Driver {
	case "mysql":
		script += dumpRows(r, db, place, "sagabus_outbox_parts") + dumpRows(r, db, place, "sagabus_outbox_sessions")
	case "pgx":
		// The trigger renumbers a session's rows as they are restored.
		script = strings.Replace(script, "\nINSERT INTO sagabus_outbox VALUES", "\nSELECT setval('sagabus_outbox_id_seq', 100);\n\nINSERT INTO sagabus_outbox VALUES", 1)
	}
	return []byte(script)
}

func dumpRows(r *rig.Rig, db *sql.DB, place userdbs.Place, table string) (script string) {
	rows, err := db.QueryContext(r.Context(), "SELECT * FROM "+table+" ORDER BY 1")
	r.Must(err)
	defer rows.Close()
	columns, err := rows.Columns()
	r.Must(err)
	for rows.Next() {
		values, literals := make([]any, len(columns)), make([]string, len(columns))
		for i := range values {
			values[i] = &values[i]
		}
		r.Must(rows.Scan(slices.Clone(values)...))
		for i, value := range values {
			switch value := value.(type) {
			case nil:
				literals[i] = "NULL"
			case []byte:
				if literals[i] = fmt.Sprintf("x'%x'", value); place.Driver == "pgx" {
					literals[i] = fmt.Sprintf(`'\x%x'`, value)
				}
			case string:
				literals[i] = "'" + value + "'"
			default:
				literals[i] = fmt.Sprint(value)
			}
		}
		script += fmt.Sprintf("\nINSERT INTO %s VALUES (%s);\n", table, strings.Join(literals, ", "))
	}
	r.Must(rows.Err())
	return script
}

func finishOutbox(r *rig.Rig, place userdbs.Place, script string) {
	ctx, db := r.Context(), place.Open(r.T)
	for statement := range strings.SplitSeq(script, ";\n\n") {
		_, err := db.ExecContext(ctx, statement)
		r.Must(err)
	}
	c := r.Container("out")
	c.Subscribe("news")
	got := rig.Collect[outboxNote](c)
	r.Start(c)
	o, err := outbox.Open(ctx, r.Backend(), place.Database(db), outbox.WithBusName("kept"))
	r.Must(err)
	defer func() { r.Must(o.Close()) }()

	notes := got.Await(r, 2)
	rig.Equal(r, "the session", []string{notes[0].Msg.Text, notes[0].Headers["tenant"], notes[1].Msg.Text}, []string{"first", "a", longNote})
	r.Contains(string(r.Take("delayed", 1)[0]), "sbdue")
	r.Must(noting(r, o, "run again").Handle(ctx, []byte(markedMessage)))
	r.Contains(string(r.Take("replayed", 1)[0]), "from the mark")
	var reasons []string
	for refusal, err := range o.Refused(ctx) {
		r.Must(err)
		reasons = append(reasons, refusal.Reason)
	}
	rig.Equal(r, "the refused rows", reasons, []string{"the queue is gone"})
}
