package mqtt

import (
	"net/url"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/edgepost/edgepost/internal/subject"
)

func TestTopicsBecomeTheDocumentedSubjects(t *testing.T) {
	t.Parallel()
	for topic, want := range map[string]string{
		"sensors/room1/temp": "sensors.room1.temp",
		"fw/v1.2":            "fw.v1%2E2",
		"living room/lamp":   "living%20room.lamp",
		"/a//b/":             "%.a.%.b.%",
		"100%/a*>":           "100%25.a%2A%3E",
		"$SYS/$load":         "%24SYS.$load",
		"_edgepost/a":        "%5Fedgepost.a",
		"küche/温度":           "küche.温度",
	} {
		if got := subjectOf(topic); got != want {
			t.Errorf("%q became %q, want %q", topic, got, want)
		}
	}
}

func TestEveryTopicGivesAValidSubjectThatLeadsBack(t *testing.T) {
	t.Parallel()
	awkward := rapid.SampledFrom([]string{"/", ".", "%", "%2E", " ", "\u00a0", "\n", "*", ">", "$", "_edgepost", "\xff", "+"})
	rapid.Check(t, func(t *rapid.T) {
		topic := strings.Join(rapid.SliceOfN(rapid.OneOf(awkward, rapid.StringN(1, 3, -1)), 1, 10).Draw(t, "topic"), "")
		parts := strings.Split(subjectOf(topic), ".")
		if err := subject.Check(subjectOf(topic)); err != nil || reserved(parts[0]) {
			t.Fatalf("%q: %v", parts, err)
		}
		for i, part := range parts {
			parts[i] = ""
			if part != "%" {
				parts[i] = must(url.PathUnescape(part))
			}
		}
		if back := strings.Join(parts, "/"); back != topic {
			t.Fatalf("came back as %q", back)
		}
	})
}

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
