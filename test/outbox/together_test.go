package outbox

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/sagabus/sagabus/backend"
	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/handlers"
	"github.com/sagabus/sagabus/internal/store/ledger"
	"github.com/sagabus/sagabus/outbox"
	"github.com/sagabus/sagabus/test/internal/rig"
	"github.com/sagabus/sagabus/test/internal/userdbs"
)

// These tests are for where the outbox meets other features.

func TestATokenThatTheRelaySendsCanBeResumed(t *testing.T) {
	onVirtualTime(t, func(s *site[*sql.Tx]) {
		in := s.wire()
		var token bus.Token
		s.dieAfterCommit(in, func(b *bus.Bus) (err error) {
			token, err = b.Defer()
			return errors.Join(err, b.Send(Note{"the token"}, "out", bus.InSession("s")))
		})
		o := s.open()
		s.notes("out")(1)
		s.Must(s.Client().Resume(s.Context(), token))
		s.Must(s.booker(o, nil).Handle(s.Context(), in))
		s.Must(s.Client().Resume(s.Context(), token))
		rig.Equal(s.Rig, "resumed messages and booked", []int{s.Depth("books"), s.booked()}, []int{1, 1})
	})
}

func TestAMarkStaysWhileItsDuplicateWaitsForALimit(t *testing.T) {
	onVirtualTime(t, func(s *site[*sql.Tx]) {
		const distinct = 30
		s.Options = []backend.Option{backend.WithRetention(time.Minute)}
		c := s.Container("books", handlers.WithMaxPollInterval(time.Second))
		outbox.RegisterFunc(c, s.open(outbox.WithoutRelay()), func(ctx context.Context, tx *sql.Tx, _ *bus.Bus, _ Note) error {
			return s.book(ctx, tx, 1)
		}, handlers.LimitedBy(handlers.Limit{Name: "bank", Rate: 1, Per: 10 * time.Second}, func(Note) string { return "all" }))
		s.Start(c)
		for i := range distinct {
			if s.Send(Note{}, "books", bus.WithID(fmt.Sprint(i))); i == distinct-5 {
				s.Send(Note{}, "books", bus.WithID("0"))
			}
			time.Sleep(100 * time.Millisecond)
		}
		time.Sleep(10 * time.Minute)
		rig.Equal(s.Rig, "booked and marks", []int{s.booked(), s.number("SELECT count(*) FROM sagabus_inbox")}, []int{distinct, 0})
	})
}

func TestResealingOneDatabaseDoesNotCountForAnotherOfItsName(t *testing.T) {
	onVirtualTime(t, func(s *site[*sql.Tx]) {
		s.Options = []backend.Option{backend.WithKeys(backend.Key{ID: "a", Secret: []byte(strings.Repeat("a", 32))})}
		db := userdbs.Place{Driver: "sqlite", Name: ":memory:"}.Open(s.T)
		db.SetMaxOpenConns(1)
		s.wrappedIn(outbox.SQLite(db)).open()
		s.open()
		_, err := s.open().Reseal(s.Context())
		s.Must(err)
		uses, err := ledger.KeyUses(s.Context(), s.Storage())
		s.Must(err)
		places := map[ledger.Where]int{}
		for _, use := range uses {
			places[use.Where]++
		}
		rig.Equal(s.Rig, "databases, and resealed ones", []int{places[ledger.InDatabase], places[ledger.AllOfDatabase]}, []int{2, 1})
	})
}
