package outbox

import (
	"database/sql"
	"fmt"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/outbox"
	"github.com/sagabus/sagabus/test/internal/rig"
	"github.com/sagabus/sagabus/test/internal/userdbs"
)

// onVirtualTime runs a scenario on SQLite with one connection, whose waits the clock sees.
func onVirtualTime(t *testing.T, run func(*site[*sql.Tx])) {
	synctest.Test(t, func(t *testing.T) {
		db := userdbs.Place{Driver: "sqlite", Name: ":memory:"}.Open(t)
		db.SetMaxOpenConns(1)
		run(newSite(t, outbox.SQLite(db)))
	})
}

func gauges(r *rig.Rig, reader metric.Reader) map[string]float64 {
	var collected metricdata.ResourceMetrics
	r.Must(reader.Collect(r.Context(), &collected))
	values := map[string]float64{}
	for _, m := range collected.ScopeMetrics[0].Metrics {
		switch gauge := m.Data.(type) {
		case metricdata.Gauge[int64]:
			values[m.Name] = float64(gauge.DataPoints[0].Value)
		case metricdata.Gauge[float64]:
			values[m.Name] = gauge.DataPoints[0].Value
		}
	}
	return values
}

func TestAStallIsMeasuredAndLogged(t *testing.T) {
	onVirtualTime(t, func(s *site[*sql.Tx]) {
		b, isDown := s.failing(isSend)
		reader := metric.NewManualReader()
		o := s.openOn(b, outbox.WithPollInterval(time.Second), outbox.WithMeterProvider(metric.NewMeterProvider(metric.WithReader(reader))))
		slow := s.begin().send(o, "", "out")
		time.Sleep(5 * time.Minute)
		slow.commit()
		time.Sleep(2 * time.Minute)
		rig.Equal(s.Rig, "a long transaction counts as a stall", strings.Contains(s.Log.String(), "stalled"), false)

		isDown.Store(true)
		s.begin().send(o, "", "out").send(o, "", "out").commit()
		time.Sleep(70 * time.Second)
		s.Contains(s.Log.String(), "relay is stalled", "unsent=2")
		rig.Equal(s.Rig, "the gauges", gauges(s.Rig, reader), map[string]float64{"sagabus.outbox.unsent": 2, "sagabus.outbox.oldest.age": 70, "sagabus.outbox.refused": 0})

		isDown.Store(false)
		time.Sleep(15 * time.Second)
		rig.Equal(s.Rig, "the gauges after it", gauges(s.Rig, reader), map[string]float64{"sagabus.outbox.unsent": 0, "sagabus.outbox.oldest.age": 0, "sagabus.outbox.refused": 0})
		rig.Equal(s.Rig, "messages", s.Depth("out"), 3)
	})
}

func TestASendWakesTheRelay(t *testing.T) {
	onVirtualTime(t, func(s *site[*sql.Tx]) {
		o := s.open(outbox.WithPollInterval(time.Hour))
		time.Sleep(time.Minute)
		s.begin().send(o, "", "out").commit()
		time.Sleep(10 * time.Millisecond)
		rig.Equal(s.Rig, "messages", s.Depth("out"), 1)
	})
}

func TestOpenNamesEachMistake(t *testing.T) {
	r := rig.On(t, "memory")
	good := outbox.SQLite(userdbs.NewSQLite(t).Open(t))
	impatient := userdbs.Place{Driver: "sqlite", Name: filepath.Join(t.TempDir(), "user.db")}.Open(t)
	open := func(db outbox.Database[*sql.Tx], opts ...outbox.Option) string {
		_, err := outbox.Open(t.Context(), r.Backend(), db, opts...)
		return fmt.Sprint(err)
	}
	r.Contains(open(outbox.SQLite(nil)), "nil back end or database")
	r.Contains(open(outbox.SQLite(impatient)), "busy_timeout", "SetMaxOpenConns(1)")
	r.Contains(open(outbox.Postgres(impatient)), "in a postgres database")
	r.Contains(open(good, outbox.WithBusName("a b"), outbox.WithLease(0), outbox.WithPollInterval(-1), outbox.WithSource(""), outbox.WithIsolation(sql.LevelSnapshot)),
		"WithBusName", "WithLease", "WithPollInterval", "the source", "WithIsolation")
}

func TestANamedBusOpensDuringAnOutageAndOutlivesItsBackEnd(t *testing.T) {
	onVirtualTime(t, func(s *site[*sql.Tx]) {
		b, isDown := s.failing(func(rig.Call) bool { return true })
		isDown.Store(true)
		o := s.openOn(b, outbox.WithBusName(" Shop\n"))
		s.begin().send(o, "kept", "out").commit()
		s.Contains(fmt.Sprint(o.Close()), "still in the outbox after 30s", rig.ErrInjected.Error())
		moved := s.otherBus()
		moved.open(outbox.WithBusName("shop"))
		rig.Equal(s.Rig, "the notes", moved.notes("out")(1), []string{"kept"})
	})
}

// A suspect's run writes to the store, which must not wait for the handler's own lock.
func TestTheBusMayBeInTheSameFile(t *testing.T) {
	r := rig.On(t, "sqlite")
	r.Backend()
	place := userdbs.Place{Driver: "sqlite", Name: strings.TrimPrefix(r.URL, "sqlite:") + "?_pragma=busy_timeout(10000)&_txlock=immediate"}
	s := newSite(t, outbox.SQLite(place.Open(t)))
	s.Rig = r
	c := s.booker(s.open(), func(b *bus.Bus) error { return b.Send(Note{}, "out", bus.InSession("s")) })
	s.Start(c)
	s.Enqueue("books", []byte(`{"specversion":"1.0","id":"1","source":"test","type":"outbox.Note","sbprogress":"{\"suspect\":true,\"deaths\":2}"}`))
	s.Send(Note{}, "books", bus.InSession("in"))
	s.notes("out")(2)
	rig.Equal(s.Rig, "booked", s.booked(), 2)
	rig.Equal(s.Rig, "something waited for a lock", strings.Contains(s.Log.String(), "locked"), false)
}
