package mqtt

import (
	"slices"
	"strings"
	"testing"
)

func TestAFilterThatAnotherCoversIsLeftOut(t *testing.T) {
	t.Parallel()
	for filters, want := range map[string]string{
		"a/b a/# a a/#":   "a/#",
		"a/+ a/b a/b/c a": "a a/+ a/b/c",
		"# $SYS/# +/b":    "# $SYS/#",
		"a/+ a/# +/b":     "+/b a/#",
		"# +/#":           "#",
	} {
		if got := must(distinctFilters(strings.Fields(filters))); !slices.Equal(got, strings.Fields(want)) {
			t.Errorf("%s became %q", filters, got)
		}
	}
}

func TestFiltersOverlapIfSomeTopicMatchesBoth(t *testing.T) {
	t.Parallel()
	for pair, want := range map[string]bool{
		"a/# +/b": true, "a/+ +/b": true, "+ a/#": true, "a/+/c a/b/+": true,
		"a/# b/#": false, "a/+ a/b/c": false, "+ a/+/#": false, "+/b +/c": false,
	} {
		if a, b, _ := strings.Cut(pair, " "); overlap(a, b) != want || overlap(b, a) != want {
			t.Errorf("%s: want %v", pair, want)
		}
	}
}
