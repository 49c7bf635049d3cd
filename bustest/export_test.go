package bustest

import (
	"context"
	"testing"
	"time"

	"github.com/sagabus/sagabus/internal/run/housekeeping"
)

// PlantEarlyPurge makes housekeeping ignore backlogs until the test ends.
func PlantEarlyPurge(t *testing.T) {
	right := keepHouse
	t.Cleanup(func() { keepHouse = right })
	keepHouse = func(k housekeeping.Housekeeper, ctx context.Context, _ time.Time) { right(k, ctx, time.Now()) }
}
