package enrol

import (
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/edgepost/edgepost/app/internal/api"
	"github.com/edgepost/edgepost/internal/testkit/testlog"
)

func TestMadeUpNamesFillNeitherMemoryNorTheLogNorCrowdOutANode(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var logged testlog.Buffer
		r := newRefusals(slog.New(slog.NewTextHandler(&logged, nil)))
		for i := range 6 * maxStrangers {
			r.add(fmt.Sprint("n", i/2), api.NotEnrolled)
		}
		r.add("a-node", api.OtherLogin)
		list, total := r.snapshot()
		if len(list) != maxStrangers+1 || list[0].Name != "a-node" || list[1].Count != 2 || total[api.NotEnrolled] != 6*maxStrangers {
			t.Errorf("%d are listed, from %+v on, of %v", len(list), list[:2], total)
		}
		if lines := strings.Count(logged.String(), "\n"); lines != maxStrangers+2 {
			t.Errorf("the log has %d lines", lines)
		}

		time.Sleep(refusalTime)
		r.add("later", api.NotEnrolled)
		if list, _ := r.snapshot(); len(list) != 1 || list[0].Name != "later" {
			t.Errorf("an hour on, %d are listed", len(list))
		}
	})
}

func TestARefusedNameIsPlainTextAndLeavesTheListWhenItLogsIn(t *testing.T) {
	t.Parallel()
	r := newRefusals(quiet)
	for _, name := range []string{"", "a\x1b[2J\n\xff", strings.Repeat("x", 10_000), "mended"} {
		r.add(name, api.NotEnrolled)
	}
	r.admitted("mended")
	list, _ := r.snapshot()
	var names []string
	for _, refusal := range list {
		names = append(names, refusal.Name)
	}
	if want := []string{`""`, `"a\x1b[2J\n\xff"`, `"` + strings.Repeat("x", 64) + `"`}; !slices.Equal(names, want) {
		t.Errorf("got %q, want %q", names, want)
	}
}
