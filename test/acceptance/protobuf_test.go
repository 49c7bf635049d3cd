package acceptance

import (
	"bytes"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"math"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/sagabus/sagabus/bus"
	_ "github.com/sagabus/sagabus/codec/protobuf" // under test
	"github.com/sagabus/sagabus/handlers"
	"github.com/sagabus/sagabus/internal/message/envelope"
	"github.com/sagabus/sagabus/internal/send/dispatch"
	"github.com/sagabus/sagabus/saga"
	"github.com/sagabus/sagabus/test/contracts"
	"github.com/sagabus/sagabus/test/internal/rig"
	"github.com/sagabus/sagabus/workqueue"
)

func protoCharge(id string) *contracts.Charge {
	return &contracts.Charge{
		OrderId: id, Cents: math.MaxInt64, PlacedAt: timestamppb.New(time.Unix(1, 5)),
		Method: &contracts.Charge_Transfer{Transfer: &contracts.Transfer{Iban: "DE02"}},
	}
}

func protoEqual(r *rig.Rig, what string, got, want proto.Message) {
	r.Helper()
	if !proto.Equal(got, want) {
		r.Errorf("%s:\n got %.300s\nwant %.300s", what, fmt.Sprint(got), fmt.Sprint(want))
	}
}

// protoBinary returns an event as a program in another language would write it.
func protoBinary(r *rig.Rig, id, contentType string, msg proto.Message) []byte {
	body, err := proto.Marshal(msg)
	r.Must(err)
	return fmt.Appendf(nil, `{"specversion":"1.0","id":%q,"source":"python","type":"shop.v1.Charge","datacontenttype":%q,"data_base64":%q}`,
		id, contentType, base64.StdEncoding.EncodeToString(body))
}

// protoSaga has a generated type as its data. It charges, times out and refunds.
type protoSaga struct{}

func (protoSaga) Define(d *saga.Definition[*contracts.Sample]) {
	type instance = saga.Instance[*contracts.Sample]
	saga.StartedBy(d, (*contracts.Charge).GetOrderId, func(_ context.Context, s *instance, m *contracts.Charge) error {
		s.Data.Charges = append(s.Data.Charges, m)
		return errors.Join(s.Send(m, "payments"), s.Compensate(&contracts.Refund{OrderId: m.GetOrderId(), Cents: m.GetCents()}, "payments"))
	})
	saga.OnReply(d, func(_ context.Context, s *instance, m *contracts.Charged) error {
		s.Data.Digest = fmt.Append(nil, m.GetReceiptNumber())
		return s.SetTimeout(&contracts.Overdue{Waited: durationpb.New(1500 * time.Millisecond)}, 0)
	})
	saga.OnTimeout(d, func(_ context.Context, s *instance, m *contracts.Overdue) error {
		s.Abort(m.GetWaited().AsDuration().String())
		return nil
	})
}

var _ = scenarios(
	rig.Scenario{Name: "protobuf types are a saga's data, commands, replies, timeouts and undos", Run: func(r *rig.Rig) {
		orders, payments := r.Container("orders"), r.Container("payments")
		saga.Register(orders, "order", protoSaga{})
		handlers.RegisterFunc(payments, func(_ context.Context, b *bus.Bus, m *contracts.Charge) error {
			protoEqual(r, "the command", m, protoCharge("42"))
			return b.Reply(&contracts.Charged{ReceiptNumber: math.MaxUint64})
		})
		refunds := rig.Collect[*contracts.Refund](payments)
		r.Start(orders, payments)
		r.Send(protoCharge("42"), "orders")

		refund := refunds.Await(r, 1)[0]
		rig.Equal(r, "the undo's name", refund.Type, "shop.v1.Refund")
		protoEqual(r, "the undo", refund.Msg, &contracts.Refund{OrderId: "42", Cents: math.MaxInt64})
		s, err := saga.NewReader[*contracts.Sample](r.Backend(), "orders", "order").Get(r.Context(), "42")
		r.Must(err)
		rig.Equal(r, "the timeout's duration", s.Reason, "1.5s")
		protoEqual(r, "the data", s.Data, &contracts.Sample{Charges: []*contracts.Charge{protoCharge("42")}, Digest: []byte("18446744073709551615")})
	}},

	rig.Scenario{Name: "binary protobuf is read with its unknown fields, from a blob, and after a forward", Run: func(r *rig.Rig) {
		front, back := r.Container("front"), r.Container("back")
		handlers.RegisterFunc(front, func(_ context.Context, b *bus.Bus, _ *contracts.Charge) error { return b.Forward("back") })
		got := rig.Collect[*contracts.Charge](back)
		r.Start(front, back)

		r.Enqueue("front", protoBinary(r, "newer", "Application/X-Protobuf; proto=shop.v1.Charge", &contracts.NewerCharge{OrderId: "7", CouponCode: "SPRING"}))
		rig.Equal(r, "the order of a newer sender", got.Await(r, 1)[0].Msg.GetOrderId(), "7")
		r.Enqueue("front", protoBinary(r, "empty", "application/protobuf", &contracts.Charge{}))
		protoEqual(r, "the empty message", got.Await(r, 2)[1].Msg, &contracts.Charge{})

		large := protoCharge(strings.Repeat("x", 200<<10))
		e, err := envelope.Parse(protoBinary(r, "large", "application/protobuf", large))
		r.Must(err)
		r.Must(dispatch.To(r.Context(), r.Storage(), "front", e))
		protoEqual(r, "the large message", got.Await(r, 3)[2].Msg, large)

		r.Enqueue("front", bytes.Replace(protoBinary(r, "broken", "application/protobuf", &contracts.Charge{}), []byte(`""`), []byte(`"/w=="`), 1))
		r.Contains(r.Poison("front", 1)[0].Failure.Error, "not binary protobuf")
	}},

	rig.Scenario{Name: "protobuf types are a job's input and result, also for a binary job that is retried", Run: func(r *rig.Rig) {
		var isMended atomic.Bool
		q := workqueue.New("charges", func(_ context.Context, m *contracts.Charge) (*contracts.Sample, error) {
			if m.GetOrderId() == "binary" && !isMended.Load() {
				return nil, bus.Permanent(errors.New("not yet"))
			}
			return &contracts.Sample{Charges: []*contracts.Charge{m}}, nil
		}, workqueue.WithBackend(r.Backend()))
		ctx, stop := context.WithCancel(r.Context())
		var running sync.WaitGroup
		defer running.Wait()
		defer stop()

		added, err := q.Add(ctx, protoCharge("added"))
		r.Must(err)
		r.Enqueue("charges", protoBinary(r, "1", "application/protobuf", protoCharge("binary")))
		running.Go(func() { rig.Equal(r, "the worker's error", q.Run(ctx), nil) })
		r.Eventually("a poisoned job", func() bool { return r.Depth("charges-poison") == 1 })
		binary := envelope.Derive("python", "1")
		isMended.Store(true)
		r.Must(q.Retry(ctx, binary))

		for name, id := range map[string]string{"added": added, "binary": binary} {
			result, err := q.Wait(ctx, id)
			r.Must(err)
			protoEqual(r, "the result", result, &contracts.Sample{Charges: []*contracts.Charge{protoCharge(name)}})
		}
	}},
)
