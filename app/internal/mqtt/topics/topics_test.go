package topics

import (
	"net/url"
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
		if got := ToSubject(topic); got != want {
			t.Errorf("%q became %q, want %q", topic, got, want)
		}
	}
}

func TestEveryTopicGivesAValidSubjectThatLeadsBack(t *testing.T) {
	t.Parallel()
	awkward := rapid.SampledFrom([]string{"/", ".", "%", "%2E", " ", "\u00a0", "\n", "*", ">", "$", "_edgepost", "\xff", "+"})
	rapid.Check(t, func(t *rapid.T) {
		topic := strings.Join(rapid.SliceOfN(rapid.OneOf(awkward, rapid.StringN(1, 3, -1)), 1, 10).Draw(t, "topic"), "")
		parts := strings.Split(ToSubject(topic), ".")
		if err := subject.Check(ToSubject(topic)); err != nil || subject.Reserved(parts[0]) {
			t.Fatalf("%q: %v", parts, err)
		}
		for i, part := range parts {
			parts[i] = ""
			if part != "%" {
				level, err := url.PathUnescape(part)
				if err != nil {
					t.Fatal(err)
				}
				parts[i] = level
			}
		}
		if back := strings.Join(parts, "/"); back != topic || FromSubject(ToSubject(topic)) != topic {
			t.Fatalf("came back as %q by the manual, and as %q", back, FromSubject(ToSubject(topic)))
		}
	})
}

func TestWhatNoTopicGivesIsNotDecoded(t *testing.T) {
	t.Parallel()
	for subject, want := range map[string]string{
		"a%2Fb.c": "a%2Fb/c", "%2B.%23": "%2B/%23", "100%.%zz": "100%/%zz", "%41": "%41", "n1.%24SYS": "n1/$SYS",
	} {
		if got := FromSubject(subject); got != want {
			t.Errorf("%q became %q, want %q", subject, got, want)
		}
	}
}

func FuzzTheMappingsAreInverse(f *testing.F) {
	for _, seed := range []string{"a/b", "/%/%25", "$SYS/$x", "_edgepost", "a.%2F\xff\ufffd"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if back := FromSubject(ToSubject(text)); back != text {
			t.Errorf("the topic %q came back as %q", text, back)
		}
		topic := FromSubject(text)
		if strings.Count(topic, "/") != strings.Count(text, ".")+strings.Count(text, "/") {
			t.Errorf("the subject %q has other levels as %q", text, topic)
		}
	})
}
