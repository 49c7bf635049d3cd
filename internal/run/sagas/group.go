package sagas

import (
	"encoding/json"
	"strings"
	"time"

	"github.com/sagabus/sagabus/internal/message/collect"
	"github.com/sagabus/sagabus/internal/message/envelope"
	"github.com/sagabus/sagabus/internal/run/worker"
	"github.com/sagabus/sagabus/internal/send/dispatch"
	"github.com/sagabus/sagabus/internal/store/ledger"
)

// The payload of a fan-out's row is one of these as a JSON string, or else the key of
// the last member that has its copy. Older builds take such a key for "begun".
const (
	fanOutBegun = "begun"
	fanOutDone  = "done"
)

const (
	membersPerPage = 100
	// A large body is uploaded once for each copy, so its pages are short.
	largeBody           = 32 << 10
	largeMembersPerPage = 8
)

// fanOut sends the service one copy of a message for each member of a group, so that
// each succeeds or fails alone. A row keeps its place, so that after a crash it goes on
// from there, even if the message has expired since. The row also keeps a duplicate
// from those that have joined since.
func (s *Saga) fanOut(d *delivery) error {
	identity := d.In.Envelope.Identity()
	shard := ledger.For(d.Backend, d.Service, identity)
	row, err := shard.Load(d.ctx, ledger.Key(ledger.Route, s.Name, identity, ledger.Group))
	switch {
	case err != nil:
		return err
	case placeIn(row) == fanOutDone:
		d.NoteDuplicate()
		return errNoInstance
	case !row.Exists() && d.Mode != worker.Run:
		return worker.ErrNotRun
	}
	group, err := keyOf(d)
	if err != nil {
		return err
	}
	d.msg = nil // only the encoded body is needed from here on
	if !row.Exists() {
		row, _, err = shard.Claim(d.ctx, withPlace(row, fanOutBegun), shard.Retain(ledger.Expiry{Rows: []string{row.Key}}))
	}
	for template := copyTemplate(d); err == nil && placeIn(row) != fanOutDone; {
		var place string
		if place, err = s.copyToPage(d, template, group, placeIn(row)); err == nil {
			// If a duplicate has saved its own place meanwhile, this goes on from that.
			row, _, err = shard.Claim(d.ctx, withPlace(row, place))
		}
	}
	if err != nil {
		return err
	}
	return errNoInstance
}

func placeIn(row ledger.Record) string { return strings.Trim(string(row.Payload), `"`) }

func withPlace(row ledger.Record, place string) ledger.Record {
	row.Payload, _ = json.Marshal(place) // a string cannot fail
	return row
}

// copyTemplate keeps the message's identity, so that the members' marks drop the
// copies that are sent again after a crash.
func copyTemplate(d *delivery) envelope.Envelope {
	template := *d.In.Envelope
	if template.InBlob() {
		template.SetBody(d.In.Body)
	}
	template.Only, template.Progress = d.Route.Name, envelope.Progress{}
	template.Part = nil // the message is through once it has been copied
	template.Session, template.Receipt, template.ExpiresAt = "", "", time.Time{}
	return template
}

// copyToPage sends copies to the next members after a place, and returns the new place.
func (s *Saga) copyToPage(d *delivery, template envelope.Envelope, group, place string) (string, error) {
	id, size := ledger.Escape(group), membersPerPage
	if len(template.Data) > largeBody {
		size = largeMembersPerPage
	}
	from, to := ledger.Under(ledger.Group, s.Name, id)
	if strings.HasPrefix(place, from) {
		from = ledger.After(place)
	}
	page, err := ledger.For(d.Backend, d.Service, id).List(d.ctx, from, to, size)
	if err != nil {
		return "", err
	}
	sends := make([]collect.Send, len(page))
	for i, link := range page {
		e, member := template, linkedRun(link.Key)
		e.To = envelope.Address{Saga: s.Name, Instance: member.ID, Run: member.Run}
		sends[i] = collect.Send{Kind: collect.ToService, To: d.Service, Envelope: &e}
	}
	if place = fanOutDone; len(page) == size {
		place = page[size-1].Key
	}
	return place, dispatch.All(d.ctx, d.Backend, sends)
}
