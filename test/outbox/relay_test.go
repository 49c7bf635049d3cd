package outbox

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sagabus/sagabus/backend"
	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/internal/driver/userdb"
	"github.com/sagabus/sagabus/internal/store/ledger"
	"github.com/sagabus/sagabus/outbox"
	"github.com/sagabus/sagabus/test/internal/rig"
	"github.com/sagabus/sagabus/transport"
)

func relayScenarios[Tx any]() []scenario[Tx] {
	return []scenario[Tx]{
		{"only what is committed leaves", (*site[Tx]).onlyCommitted},
		{"a bad message leaves the transaction usable", (*site[Tx]).badMessages},
		{"a large body is uploaded after the commit", (*site[Tx]).largeBody},
		{"a transaction that stays open holds up nobody and is not lost", (*site[Tx]).lateCommit},
		{"a session leaves in commit order", (*site[Tx]).commitOrder},
		{"several relays keep the order of sessions through failures", (*site[Tx]).severalRelays},
		{"a backlog waits out an outage of the bus", (*site[Tx]).backlog},
		{"a failing queue holds up only its own sessions", (*site[Tx]).failingQueue},
		{"a refused row is kept with its reason", (*site[Tx]).refusedRow},
		{"another relay takes over from one that hangs", (*site[Tx]).takeOver},
		{"Close sends or says that it could not", (*site[Tx]).closing},
		{"two buses share the tables", (*site[Tx]).twoBuses},
		{"many processes make the tables at once", (*site[Tx]).racingOpens},
		{"rows and marks are sealed and resealed", (*site[Tx]).sealed},
	}
}

func (s *site[Tx]) onlyCommitted() {
	o, notes := s.open(), s.notes("out")
	s.begin().send(o, "rolled back", "out").rollBack()
	u := s.begin().send(o, "before", "out", bus.InSession("s"))
	s.Must(s.run(s.Context(), u.tx, "SAVEPOINT here"))
	u.send(o, "undone", "out").send(o, "undone", "out", bus.InSession("s"))
	s.Must(s.run(s.Context(), u.tx, "ROLLBACK TO SAVEPOINT here"))
	u.send(o, "after", "out", bus.InSession("s")).commit()
	notes(2)
	s.Must(o.Close())
	s.Eventually("an empty queue", func() bool { return s.Depth("out") == 0 })
	rig.Equal(s.Rig, "the notes", notes(2), []string{"before", "after"})
}

func (s *site[Tx]) badMessages() {
	bare := s.openOn(backend.New(s.Storage().Transport, nil, nil), outbox.WithoutRelay())
	o, u := s.openOn(s.Open(backend.WithMaxBodySize(1000))), s.begin()
	var none Tx
	for want, err := range map[string]error{
		"no such/name":  o.Send(s.Context(), u.tx, Note{}, "no such/name"),
		"topic":         o.Publish(s.Context(), u.tx, Note{}, ""),
		"nil":           o.Send(s.Context(), u.tx, (*Note)(nil), "out"),
		"too large":     o.Send(s.Context(), u.tx, Note{strings.Repeat("n", 2000)}, "out"),
		"whole session": o.Send(s.Context(), u.tx, Note{}, "out", bus.InSession("s"), bus.After(time.Hour)),
		"session key":   o.Send(s.Context(), u.tx, Note{}, "out", bus.InSession("a\x00b")),
		"transaction":   o.Send(s.Context(), none, Note{}, "out"),
	} {
		s.Contains(fmt.Sprint(err), want)
	}
	rig.Equal(s.Rig, "refused for want of a store and of blobs", []bool{
		errors.Is(bare.Send(s.Context(), u.tx, Note{}, "out", bus.InSession("s")), backend.ErrNoStore),
		errors.Is(bare.Send(s.Context(), u.tx, Note{strings.Repeat("n", 100_000)}, "out"), backend.ErrNoBlobs),
	}, []bool{true, true})
	s.Must(s.book(s.Context(), u.tx, 1))
	u.send(o, "nul \x00 ' ? \U0001F600", "out", bus.WithID("it's ? \U0001F600")).commit()
	rig.Equal(s.Rig, "the note", s.notes("out")(1), []string{"nul \x00 ' ? \U0001F600"})
	rig.Equal(s.Rig, "booked", s.booked(), 1)
}

// largeText is longer than the tests' MariaDB takes in one statement.
func largeText() string {
	if os.Getenv("SAGABUS_TEST_FULL") != "" {
		return strings.Repeat("0123456789", (100<<20-100)/10)
	}
	return strings.Repeat("0123456789", 220_000)
}

func (s *site[Tx]) expectNoParts() {
	if s.Dialect.HasParts {
		s.awaitRows("sagabus_outbox_parts", 0)
	}
}

func (s *site[Tx]) largeBody() {
	o, text := s.open(), largeText()
	u := s.begin().send(o, text, "out")
	live, _ := s.Blobs()
	rig.Equal(s.Rig, "blobs before the commit", len(live), 0)
	u.commit()
	rig.Equal(s.Rig, "the body is whole", s.notes("out")(1)[0] == text, true)
	s.Must(o.Close())
	s.expectNoParts()
}

func (s *site[Tx]) needsManyWriters() {
	if s.Dialect.HasOneWriter {
		s.Skip("transactions cannot overlap")
	}
}

func (s *site[Tx]) lateCommit() {
	s.needsManyWriters()
	o, notes := s.open(outbox.WithPollInterval(5*time.Millisecond)), s.notes("out")
	var slow []*userTx[Tx]
	for i := range 4 {
		slow = append(slow, s.begin().send(o, "late", "out", bus.InSession(fmt.Sprint("late", i))))
		s.begin().send(o, "quick", "out").send(o, "quick", "out", bus.InSession("quick")).commit()
		notes(2 * (i + 1))
		s.awaitRows("sagabus_outbox", 0)
	}
	for _, u := range slices.Backward(slow) {
		u.commit()
	}
	rig.Equal(s.Rig, "the last notes", notes(12)[8:], slices.Repeat([]string{"late"}, 4))
}

// No relay runs until both have committed, so only the ids can tell the order.
func (s *site[Tx]) commitOrder() {
	s.needsManyWriters()
	o := s.open(outbox.WithoutRelay())
	first, second := s.begin().send(o, "began first", "out", bus.InSession("s")), s.begin()
	want := []string{"began second", "began first"}
	if s.Dialect == userdb.Postgres {
		second.send(o, "began second", "out", bus.InSession("s")).commit()
		first.commit()
	} else {
		sent := make(chan error, 1)
		go func() { sent <- o.Send(s.Context(), second.tx, Note{"began second"}, "out", bus.InSession("s")) }()
		s.Eventually("the second to wait", func() bool {
			return s.number("SELECT count(*) FROM information_schema.processlist WHERE db = DATABASE() AND info LIKE 'INSERT%sessions%'") > 0
		})
		first.commit()
		s.Must(<-sent)
		second.commit()
		slices.Reverse(want)
	}
	s.open()
	rig.Equal(s.Rig, "the order", s.notes("out")(2), want)
}

func (s *site[Tx]) severalRelays() {
	const sessions, each = 4, 20
	var calls atomic.Int64
	var relays []*outbox.Outbox[Tx]
	for range 3 {
		relays = append(relays, s.openOn(s.Intercepted(func(c rig.Call, do func() error) error {
			switch n := calls.Add(1); {
			case c.Name == "write" && n%7 == 0:
				return rig.ErrInjected
			case c.Name == "write" && n%11 == 0:
				return errors.Join(do(), rig.ErrInjected)
			}
			return do()
		})))
	}
	notes := s.notes("out")
	var writers sync.WaitGroup
	for session := range sessions {
		writers.Go(func() {
			for i := range each {
				s.begin().send(relays[i%len(relays)], fmt.Sprint(session, " ", i), "out", bus.InSession(strconv.Itoa(session))).commit()
			}
		})
	}
	writers.Wait()
	next := map[string]int{}
	for _, text := range notes(sessions * each) {
		session, position, _ := strings.Cut(text, " ")
		rig.Equal(s.Rig, "the next of session "+session, position, strconv.Itoa(next[session]))
		next[session]++
	}
}

func isSend(c rig.Call) bool { return c.Name == "send" }

func (s *site[Tx]) backlog() {
	const n = 1024 // more than a batch
	b, isDown := s.failing(isSend)
	o := s.openOn(b)
	isDown.Store(true)
	u := s.begin().send(o, "", "out")
	for copies := 1; copies < n; copies *= 2 {
		const columns = "created_at, writer, size, bus, destination, message_type, record"
		s.Must(s.run(s.Context(), u.tx, "INSERT INTO sagabus_outbox ("+columns+") SELECT "+columns+" FROM sagabus_outbox"))
	}
	u.commit()
	s.Eventually("a warning", func() bool { return strings.Contains(s.Log.String(), "will be tried again") })
	status, err := o.Status(s.Context())
	s.Must(err)
	rig.Equal(s.Rig, "unsent, refused", []int{status.Unsent, status.Refused}, []int{n, 0})
	isDown.Store(false)
	s.awaitRows("sagabus_outbox", 0)
	rig.Equal(s.Rig, "messages", s.Depth("out"), n)
}

func (s *site[Tx]) failingQueue() {
	b, isDown := s.failing(func(c rig.Call) bool { return c.Name == "put" })
	o, notes := s.openOn(b), s.notes("out")
	isDown.Store(true)
	large := strings.Repeat("n", 100_000)
	s.begin().send(o, large, "out", bus.InSession("s")).commit()
	s.awaitRows("sagabus_outbox WHERE reason IS NOT NULL", 1)
	s.begin().send(o, "behind", "out", bus.InSession("s")).send(o, "free", "out", bus.InSession("other")).commit()
	rig.Equal(s.Rig, "during the outage", notes(1), []string{"free"})
	s.awaitRows("sagabus_outbox WHERE reason IS NOT NULL", 2)
	isDown.Store(false)
	rig.Equal(s.Rig, "after it", notes(3), []string{"free", large, "behind"})
}

func (s *site[Tx]) refusedRow() {
	var isRefusing atomic.Bool
	isRefusing.Store(true)
	o := s.openOn(s.Intercepted(func(c rig.Call, do func() error) error {
		// The whole request fails, as it does on a transport that cannot tell which message was at fault.
		if isRefusing.Load() && slices.ContainsFunc(c.Messages, func(m transport.Message) bool { return strings.HasSuffix(m.Queue, "missing") }) {
			return transport.ErrQueueNotFound
		}
		return do()
	}), outbox.WithPollInterval(time.Second))
	u := s.begin().send(o, "kept", "missing").send(o, "passes", "out").send(o, "damaged", "other")
	s.Must(s.run(s.Context(), u.tx, "UPDATE sagabus_outbox SET record = 'not a record' WHERE destination = 'other'"))
	u.commit()
	rig.Equal(s.Rig, "Close reports them", errors.Is(o.Close(), outbox.ErrRefused), true)
	rig.Equal(s.Rig, "the others", s.notes("out")(1), []string{"passes"})

	var refused []outbox.Refusal
	for r, err := range o.Refused(s.Context()) {
		s.Must(err)
		refused = append(refused, r)
	}
	if len(refused) != 2 {
		s.Fatalf("want two refused rows, got %+v", refused)
	}
	s.Contains(fmt.Sprint(refused[0]), "missing", "outbox.Note", "queue not found")
	s.Contains(refused[1].Reason, "damaged")
	s.Contains(s.Log.String(), "level=ERROR", "stays in the table")

	o = s.open()
	s.Must(errors.Join(o.Retry(s.Context(), refused[0].Row), o.Discard(s.Context(), refused[1].Row)))
	rig.Equal(s.Rig, "the retried one", s.notes("missing")(1), []string{"kept"})
	s.awaitRows("sagabus_outbox", 0)
	s.Contains(fmt.Sprint(o.Discard(s.Context(), refused[1].Row)), "no refused row")
}

func (s *site[Tx]) takeOver() {
	hangs, resume := make(chan struct{}), make(chan struct{})
	var hasHung atomic.Bool
	frozen := s.openOn(s.Intercepted(func(c rig.Call, do func() error) error {
		if c.Name == "write" && len(c.Ops) > 1 && !hasHung.Swap(true) {
			close(hangs)
			<-resume
		}
		return do()
	}), outbox.WithLease(time.Hour))
	defer close(resume)
	s.begin().send(frozen, "1", "out", bus.InSession("s")).commit()
	<-hangs
	s.begin().send(frozen, "2", "out", bus.InSession("s")).commit()
	s.exec("UPDATE sagabus_outbox_state SET until_at = 1 WHERE name LIKE 'relay%'") // the hour has passed
	s.open()
	notes := s.notes("out")
	notes(2)
	resume <- struct{}{}
	s.begin().send(frozen, "3", "out", bus.InSession("s")).commit()
	rig.Equal(s.Rig, "the notes", notes(3), []string{"1", "2", "3"})
}

func (s *site[Tx]) closing() {
	o := s.open(outbox.WithPollInterval(time.Hour))
	s.begin().send(o, "1", "out").send(o, "2", "out").commit()
	s.Must(errors.Join(o.Close(), o.Close()))
	rig.Equal(s.Rig, "messages after Close", s.Depth("out"), 2)
	u := s.begin()
	s.Contains(fmt.Sprint(o.Send(s.Context(), u.tx, Note{}, "out")), "closed")
	u.rollBack()

	b, isDown := s.failing(isSend)
	o = s.openOn(b, outbox.WithCloseWait(200*time.Millisecond), outbox.WithLease(200*time.Millisecond))
	isDown.Store(true)
	s.begin().send(o, "3", "out").commit()
	s.Contains(fmt.Sprint(o.Close()), "still in the outbox")
	s.open()
	s.Eventually("the next relay to send it", func() bool { return s.Depth("out") == 3 })
}

func (s *site[Tx]) twoBuses() {
	other := s.otherBus()
	theirs, ours := other.open(outbox.WithoutRelay()), s.open()
	s.begin().send(theirs, "theirs", "out").send(ours, "ours", "out").commit()
	s.Must(ours.Close())
	rig.Equal(s.Rig, "depths", []int{s.Depth("out"), other.Depth("out")}, []int{1, 0})

	s.exec("UPDATE sagabus_outbox SET created_at = 1")
	s.open()
	s.Eventually("a warning of rows with no relay", func() bool { return strings.Contains(s.Log.String(), "bus="+theirs.BusName()) })
	other.open()
	rig.Equal(s.Rig, "their note", other.notes("out")(1), []string{"theirs"})

	for _, at := range []*site[Tx]{s, other} {
		c := at.booker(at.open(), nil)
		s.Must(c.Invoke(s.Context(), Note{}, bus.WithID("the same on both")))
	}
	rig.Equal(s.Rig, "booked", s.booked(), 2)
	s.Contains(fmt.Sprint(s.booker(theirs, nil).Start(s.Context())), "another bus")
}

func (s *site[Tx]) racingOpens() {
	var opens errgroup.Group
	for range 6 {
		opens.Go(func() error {
			o, err := outbox.Open(s.Context(), s.Backend(), s.database)
			if err != nil {
				return err
			}
			return o.Close()
		})
	}
	s.Must(opens.Wait())
	s.exec("UPDATE sagabus_outbox_state SET value = 2 WHERE name = 'version'")
	_, err := outbox.Open(s.Context(), s.Backend(), s.database)
	s.Contains(fmt.Sprint(err), "version 2", "upgrade Sagabus")
}

func (s *site[Tx]) sealed() {
	key := func(id string) backend.Key { return backend.Key{ID: id, Secret: []byte(strings.Repeat(id, 32))} }
	old, secret := s.Open(backend.WithKeys(key("a"))), "a secret"
	writer := s.openOn(old, outbox.WithoutRelay())
	large := secret + strings.Repeat("n", 1<<20)
	s.begin().send(writer, secret, "out").send(writer, large, "out").commit()
	s.Options = []backend.Option{backend.WithKeys(key("b"), key("a"))}
	in := []byte(`{"specversion":"1.0","id":"1","source":"test","type":"outbox.Note"}`)
	s.Must(s.bookerOn(old, writer, func(b *bus.Bus) error { return b.Send(Note{secret}, "out") }).Handle(s.Context(), in))
	for _, table := range []string{"sagabus_outbox", "sagabus_inbox"} {
		var records [][]byte
		s.Must(s.Pool.Query(s.Context(), "SELECT record FROM "+table, nil, userdb.Collect(&records)))
		rig.Equal(s.Rig, "the secret shows in "+table, len(records) == 0 || strings.Contains(fmt.Sprintf("%s", records), secret), false)
	}

	onlyNew := s.Open(backend.WithKeys(key("b")))
	s.openOn(onlyNew)
	s.awaitRows("sagabus_outbox WHERE reason LIKE '%key%'", 2)
	both := s.openOn(s.Backend(), outbox.WithoutRelay())
	rewritten, err := both.Reseal(s.Context())
	s.Must(err)
	rig.Equal(s.Rig, "rewritten", rewritten, 3)
	uses, err := ledger.KeyUses(s.Context(), s.Storage())
	s.Must(err)
	databases := map[string]string{}
	for _, use := range uses {
		databases[use.Key+" "+string(use.Where)] = use.Name
	}
	if databases["a database"] == "" || databases["b resealed"] != databases["a database"] {
		s.Errorf("the bus's store knows of %v", databases)
	}
	s.awaitRows("sagabus_outbox", 0)
	s.Must(s.bookerOn(onlyNew, s.openOn(onlyNew), nil).Handle(s.Context(), in))
	texts := s.notes("out")(4)
	slices.Sort(texts)
	rig.Equal(s.Rig, "the notes, of which one was replayed", texts, []string{secret, secret, secret, large})
	rig.Equal(s.Rig, "booked", s.booked(), 1)
}
