package history

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/edgepost/edgepost/internal/ids"
)

var till = Lane{"till", "default"}

func id(n uint64) string { return ids.ID{Series: ids.Series{1}, N: n}.String() }

func arrivals(names string) map[string][]Arrival {
	var list []Arrival
	for name := range strings.FieldsSeq(names) {
		list = append(list, Arrival{Name: name})
	}
	return map[string][]Arrival{"UP": list}
}

// sound has a repeat, a rollback, both ends of a doubt, a drop and two lanes.
func sound() History {
	return History{
		Writes: []Write{
			{Name: "a", Outcome: Acknowledged, Lane: till, ID: id(1), Key: "k"},
			{Name: "undone", Outcome: RolledBack, Lane: till, ID: id(2)},
			{Name: "b", Outcome: InDoubt, Lane: till, ID: id(2)},
			{Name: "unsure", Outcome: InDoubt, Lane: till, ID: id(3)},
			{Name: "stale", Outcome: Acknowledged, Lane: till, ID: id(3), Droppable: true},
			{Name: "c", Outcome: Acknowledged, Lane: till, ID: id(4), Key: "k"},
			{Name: "alarm", Outcome: Acknowledged, Lane: Lane{"till", "urgent"}},
		},
		State: []string{"a", "b", "stale", "c", "alarm"},
		Streams: map[string][]Arrival{"UP": {
			{Name: "alarm"}, {Name: "a", ID: id(1)}, {Name: "b", ID: id(2)},
			{Name: "a", ID: id(1) + ".r7"}, {Name: "c", ID: id(4), Dropped: "1"},
		}},
		Receivers: map[string]Receiver{"hub": {Effects: []string{"alarm", "a", "b", "c"}, InOrder: true}},
		Dropped:   map[Lane]uint64{till: 1},
	}
}

func TestEachFaultIsNamedAndNoOther(t *testing.T) {
	t.Parallel()
	effects := func(h *History, names string) {
		h.Receivers["hub"] = Receiver{Effects: strings.Fields(names), InOrder: true}
	}
	both := func(h *History, names string) { h.Streams = arrivals(names); effects(h, names) }
	stateless := func(h *History) {
		h.State = nil
		for i := range h.Writes {
			h.Writes[i].Stateless, h.Writes[i].Writer = true, "w"
		}
	}
	for name, c := range map[string]struct {
		change func(*History)
		want   error
	}{
		"nothing wrong":               {func(*History) {}, nil},
		"acknowledged and absent":     {func(h *History) { both(h, "alarm b c") }, ErrLost},
		"committed in doubt, absent":  {func(h *History) { both(h, "alarm a c") }, ErrLost},
		"applied and then lost":       {func(h *History) { h.Streams = arrivals("alarm a b") }, ErrLost},
		"absent and owned up to":      {func(h *History) { both(h, "alarm b c"); h.Writes[0].Withheld = true }, nil},
		"rolled back and sent":        {func(h *History) { h.Streams = arrivals("alarm a undone b c") }, ErrPhantom},
		"made by nobody":              {func(h *History) { effects(h, "alarm a b c ghost") }, ErrPhantom},
		"applied by another":          {func(h *History) { h.Writes[0].To = "n2"; h.Receivers["n2"] = h.Receivers["hub"] }, ErrPhantom},
		"sent without its state":      {func(h *History) { h.Streams = arrivals("alarm a b unsure c") }, ErrState},
		"acknowledged without state":  {func(h *History) { h.State = h.State[1:] }, ErrState},
		"state of a rollback":         {func(h *History) { h.State = append(h.State, "undone") }, ErrState},
		"overtaken in the stream":     {func(h *History) { h.Streams = arrivals("alarm b a b c") }, ErrOrder},
		"overtaken at the receiver":   {func(h *History) { effects(h, "alarm b a c") }, ErrOrder},
		"parked":                      {func(h *History) { both(h, "alarm b a c"); h.Writes[0].Parked = true }, nil},
		"parked and passed in a key":  {func(h *History) { both(h, "alarm b c a"); h.Writes[0].Parked = true }, ErrOrder},
		"late":                        {func(h *History) { both(h, "alarm b c a"); h.Writes[0].Late = true }, nil},
		"stateless":                   {stateless, nil},
		"stateless and overtaken":     {func(h *History) { stateless(h); both(h, "alarm c a") }, ErrOrder},
		"applied twice":               {func(h *History) { effects(h, "alarm a b a c") }, ErrRepeated},
		"never applied":               {func(h *History) { effects(h, "alarm a c") }, ErrUnapplied},
		"dropped and not counted":     {func(h *History) { h.Dropped = nil }, ErrDrops},
		"counted and not dropped":     {func(h *History) { both(h, "alarm a b stale c") }, ErrDrops},
		"told as dropped, and sent":   {func(h *History) { h.Streams["UP"][4].Dropped = "1," + id(1) + ":1" }, ErrDrops},
		"told of more than there was": {func(h *History) { h.Streams["UP"][4].Dropped = "4" }, ErrDrops},
		"a new ID on a resend":        {func(h *History) { h.Streams["UP"][3].ID = id(9) }, ErrIdentity},
		"one ID for two":              {func(h *History) { h.Streams["UP"][0].ID = id(1) }, ErrIdentity},
		"nothing recorded":            {func(h *History) { *h = History{} }, ErrIncoherent},
	} {
		h := sound()
		c.change(&h)
		err := Check(h)
		for _, kind := range []error{ErrLost, ErrPhantom, ErrOrder, ErrRepeated, ErrUnapplied, ErrState, ErrDrops, ErrIdentity, ErrIncoherent} {
			if errors.Is(err, kind) != errors.Is(c.want, kind) {
				t.Errorf("%s: got %v, want %v", name, err, c.want)
			}
		}
	}
}

func TestAFloodOfFaultsIsSummedUp(t *testing.T) {
	t.Parallel()
	var h History
	for i := range 1000 {
		h.Writes = append(h.Writes, Write{Name: fmt.Sprint(i), Outcome: Acknowledged, Stateless: true})
	}
	lines := slices.Collect(strings.Lines(Check(h).Error()))
	if len(lines) != maxShown+1 || !strings.Contains(lines[maxShown], "995 more") {
		t.Errorf("got %q", lines)
	}
}
