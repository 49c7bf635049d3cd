package paymentservice

import (
	"context"
	"database/sql"

	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/example/payment"
	"github.com/sagabus/sagabus/handlers"
	"github.com/sagabus/sagabus/outbox"
)

// NewContainerWithLedger returns the service that also books each charge and refund in the
// table ledger. The table has no key to stop a second entry: the inbox does that.
func NewContainerWithLedger(o *outbox.Outbox[*sql.Tx], p *Provider, opts ...handlers.Option) *handlers.HandlersContainer {
	c := handlers.NewContainer(payment.Service, opts...)
	c.Provide(func() *Provider { return p }, func(p *Provider) (*BookedCharge, *BookedRefund) {
		return &BookedCharge{NewChargeHandler(p)}, &BookedRefund{NewRefundHandler(p)}
	})
	outbox.Inject[*BookedCharge](c, o)
	outbox.Inject[*BookedRefund](c, o)
	return c
}

// BookedCharge takes an order's money, and books it.
type BookedCharge struct{ charge *ChargeHandler }

// Handle commits the entry together with the reply. The provider is outside the
// transaction, so it still needs its idempotency key.
func (h *BookedCharge) Handle(ctx context.Context, tx *sql.Tx, b *bus.Bus, m payment.Charge) error {
	if err := h.charge.Handle(ctx, b, m); err != nil || h.charge.provider.Kept(m.OrderID) == 0 {
		return err
	}
	_, err := tx.ExecContext(ctx, "INSERT INTO ledger VALUES (?, ?)", m.OrderID, m.Cents)
	return err
}

// BookedRefund gives an order's money back, and books that.
type BookedRefund struct{ refund *RefundHandler }

// Handle books nothing for an order that was never charged.
func (h *BookedRefund) Handle(ctx context.Context, tx *sql.Tx, b *bus.Bus, m payment.Refund) error {
	if err := h.refund.Handle(ctx, b, m); err != nil {
		return err
	}
	_, err := tx.ExecContext(ctx, "INSERT INTO ledger SELECT order_id, -sum(cents) FROM ledger WHERE order_id = ? GROUP BY order_id HAVING sum(cents) > 0", m.OrderID)
	return err
}
