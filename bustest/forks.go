package bustest

import (
	"github.com/sagabus/sagabus/internal/message/collect"
	"github.com/sagabus/sagabus/saga"
)

// Forks returns the messages of type M that a step forked as parts of a join. To test
// the join's own step, call it with a [saga.Joined].
func Forks[M, D any](s *saga.Instance[D], join string) []Message[M] {
	return pick[M](sendsOf(s.Bus), func(send collect.Send) bool { return send.Join != "" && send.Join == join })
}
