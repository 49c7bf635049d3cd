package foreign

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/sagabus/sagabus/internal/interop/afbus"
	"github.com/sagabus/sagabus/internal/message/collect"
	"github.com/sagabus/sagabus/internal/message/envelope"
	"github.com/sagabus/sagabus/internal/message/names"
	"github.com/sagabus/sagabus/internal/store/storage"
)

func readAFBus(body []byte) (*envelope.Envelope, error) {
	m, err := afbus.Read(body)
	if m == nil && err == nil {
		return nil, nil
	}
	e := &envelope.Envelope{}
	if err == nil {
		err = fillFromAFBus(e, m)
	}
	if err != nil {
		return nil, fmt.Errorf("the AFBus envelope is malformed: %w", err)
	}
	return e, nil
}

func fillFromAFBus(e *envelope.Envelope, m *afbus.Message) (err error) {
	e.ID, e.CorrelationID, e.ReplyTo, e.DueAt = m.ID, m.TransactionID, names.Fold(m.Sender), m.WakeUp
	e.Source = names.AFBusSource + e.ReplyTo
	e.Type, _ = afbus.SplitType(m.BodyType)
	if m.IsInFile {
		e.DataRef, err = fileScheme+m.Body, names.Blob(m.Body)
	} else {
		e.Data, err = afbus.WithoutTypeNames([]byte(m.Body))
	}
	return cmp.Or(names.Text("its BodyType", e.Type), err)
}

func writeAFBus(ctx context.Context, b *storage.Backend, s collect.Send, delay time.Duration) ([]byte, error) {
	e := s.Envelope
	m := afbus.Message{
		ID: guid(e.ID), TransactionID: guid(collect.Correlation(e)), Sender: e.ReplyTo, Destination: s.To,
		BodyType: s.Foreign.DotNetType, Body: afbus.WithTypeName(e.Data, s.Foreign.DotNetType), WakeUp: e.DueAt, Delay: delay,
	}
	if wire := m.Write(); len(wire) <= min(afbus.MaxInline, b.Transport.Limits().MaxBytes) {
		return wire, nil
	}
	name := strings.ReplaceAll(b.NewID(), "-", "") + ".afbus"
	if err := b.Retry(ctx, func() error { return b.Blobs.Put(ctx, fileKey(b, name), strings.NewReader(m.Body)) }); err != nil {
		return nil, err
	}
	m.Body, m.IsInFile = name, true
	return m.Write(), nil
}

// guid returns an id in the only form that AFBus takes.
func guid(id string) string {
	if parsed, err := uuid.Parse(id); err == nil {
		return parsed.String()
	}
	return envelope.Derive(id)
}
