package sim

import (
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// randomPart matches a series, or a replay's mark.
var randomPart = regexp.MustCompile(`ep\.\w{16}|\.r\w{8}\b`)

func sameLine(a, b string) bool {
	return a == b || randomPart.ReplaceAllString(a, "") == randomPart.ReplaceAllString(b, "")
}

func TestASeedGivesTheSameRunAgain(t *testing.T) {
	t.Parallel()
	// A few seeds in a thousand vary, so this many never do by chance.
	const seeds, tooMany = 24, 5
	var varied []uint64
	for seed := range uint64(seeds) {
		// A failure is found with no trace, and replayed with one.
		found, a, b := messages.run(t, seed, options{}), messages.run(t, seed, options{tracing: true}), messages.run(t, seed, options{tracing: true})
		// Only a trace has the log's lower levels.
		maps.DeleteFunc(a.seen, func(what string, _ int) bool { return strings.HasPrefix(what, "log: ") && found.seen[what] == 0 })
		if !slices.EqualFunc(a.lines, b.lines, sameLine) || !maps.Equal(found.seen, a.seen) {
			varied = append(varied, seed)
		}
	}
	if len(varied) >= tooMany {
		t.Errorf("of %d seeds, these vary: %v", seeds, varied)
	}
}
