package engine

import (
	"testing"

	"github.com/edgepost/edgepost/internal/layout"
)

func TestOnlyAWriteThatFreesSpaceMayTakeHalfOfTheReserve(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		owners  string
		appends bool
		leaves  int64
	}{
		{"", false, 7},
		{string(layout.State), false, 6},
		{string(layout.Outbox) + string(layout.State), false, 4},
		{string(layout.Outbox), true, 8},
	} {
		var use Use
		for _, owner := range []byte(c.owners) {
			use.putKey([]byte{owner}, nil)
		}
		if c.appends {
			use.putRecord(nil)
		}
		if got := use.mustLeave(8); got != c.leaves || use.Drains() != (c.leaves == 4) {
			t.Errorf("%+v: it must leave %d eighths, and Drains is %v", c, got, use.Drains())
		}
	}
}
