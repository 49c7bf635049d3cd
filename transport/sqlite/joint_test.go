package sqlite

import (
	"testing"

	"github.com/sagabus/sagabus/persistence"
	rows "github.com/sagabus/sagabus/persistence/sqlite"
	"github.com/sagabus/sagabus/transport"
	"github.com/sagabus/sagabus/transport/transporttest"
)

func TestJoinerConformance(t *testing.T) {
	url := newURL(t)
	transporttest.RunJoiner(t, func(t *testing.T) (transport.Transport, persistence.Store) {
		store, err := rows.Open(t.Context(), url, persistence.Settings{})
		must(t, err)
		return open(t, url), store
	})
}
