package sessions

import (
	"context"
	"strings"
	"time"

	"github.com/sagabus/sagabus/internal/message/envelope"
	"github.com/sagabus/sagabus/internal/message/names"
	"github.com/sagabus/sagabus/internal/store/ledger"
	"github.com/sagabus/sagabus/internal/store/storage"
	"github.com/sagabus/sagabus/persistence"
	"github.com/sagabus/sagabus/transport"
)

// notice is the body of an envelope.TypeSessionTurn message.
//
// A notice leaves its queue only after it has seen the log empty, or has seen the head
// name another notice. So the notice that the head names will see every row that is
// in the log now, and no other notice need be sent or kept for those rows.
type notice struct {
	Session string `json:"session"`
	// Position is toTheEnd, unless the first release sent the notice. That release
	// drops a notice once the head is past its position.
	Position int64 `json:"position"`
}

// toTheEnd is the last position that a row key can hold.
const toTheEnd = 999_999_999_999_999_999

// trustFor is how long an idle head's notice is relied on. Any notice may take over
// after that, in case an operator or a host has removed the responsible one.
const trustFor = time.Minute

func (r *row) isAttended() bool {
	return r.Notice != "" && (r.stored.IsLocked() || time.Now().Before(r.NoticeUntil))
}

func (r *row) entrust(noticeID string) {
	r.Notice, r.NoticeUntil = noticeID, time.Now().Add(max(time.Until(r.Due), 0)).Add(trustFor).UTC()
}

// newNotice returns a notice and its id.
func (l Log) newNotice(session string) (transport.Message, string) {
	e := &envelope.Envelope{}
	e.ID, e.Source, e.Type, e.Time = l.shard.NewID(), "sagabus", envelope.TypeSessionTurn, time.Now().UTC()
	e.Data, _ = envelope.Encode(notice{Session: session, Position: toTheEnd}) // a string and a number cannot fail
	body, _ := e.MarshalJSON()
	return transport.Message{Queue: l.shard.Queue(l.shard.Owner), Body: body, MustExist: names.IsTemporary(l.shard.Owner)}, e.ID
}

// name writes a queued notice into a head that was read while that notice was in the
// queue or not yet sent. It only saves deliveries, so a failure does no harm.
func (l Log) name(ctx context.Context, head *row, noticeID string) {
	if head.stored.IsLocked() {
		return // an older build is at work, and would lose its lease
	}
	head.entrust(noticeID)
	_, _ = l.shard.Write(ctx, volatile(head.encoded().Save()))
}

// appoint sends a new notice and makes it the responsible one.
func (l Log) appoint(ctx context.Context, head *row, session string) error {
	message, id := l.newNotice(session)
	err := l.shard.EnqueueOne(ctx, message)
	if err == nil {
		l.name(ctx, head, id)
	}
	return err
}

func volatile(op persistence.Op) persistence.Op {
	op.Volatile = true
	return op
}

// reminderTime is the same for all that happens in one minute, so that a busy
// session has one reminder a minute.
func (l Log) reminderTime(now time.Time) time.Time {
	step := min(time.Minute, l.shard.Retention/4)
	return now.Truncate(step).Add(step)
}

// reminder has housekeeping call Remind. That is what wakes a session whose sender
// died between the append and the notice, if nobody sends to it again.
func (l Log) reminder() persistence.Op {
	return l.shard.ExpireAs(l.id, l.reminderTime(time.Now()), ledger.Expiry{Outbox: ledger.Key(ledger.SessionLog, l.id)})
}

// IsReminder reports whether the Outbox of an expiry is for Remind.
func IsReminder(key string) bool { return strings.HasPrefix(key, ledger.SessionLog+":") }

// Remind sends a notice for a log that has messages and no responsible notice, and
// has housekeeping look again until the log is empty.
func Remind(ctx context.Context, shard ledger.Shard, key string) error {
	l := Log{shard: shard, id: ledger.Parts(key)[1]}
	head, err := l.head(ctx)
	if head == nil || err != nil {
		return err
	}
	if _, err := shard.Write(ctx, l.reminder()); err != nil || head.isAttended() {
		return err
	}
	e, err := envelope.Parse(head.Message)
	if err != nil {
		return storage.Refuse(err)
	}
	return l.appoint(ctx, head, e.Session)
}
