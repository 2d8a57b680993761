package settings

import (
	"strings"
	"testing"
)

const desiredRoute = "[[route]]\nname = 'prices'\ndesired = true\n"

func TestARouteOfDesiredValuesTakesAllKeysUnlessItSaysOtherwise(t *testing.T) {
	t.Parallel()
	for text, want := range map[string]string{"": ">", "subject = 'price.*'\nlocal = false\nstart = 'all'\n": "price.*"} {
		s, problem := load(t, desiredRoute+text, nil, nil)
		if problem != "" {
			t.Fatal(problem)
		}
		if r := s.Routes[0].Inbox(); r.Subject != want || !r.Direct {
			t.Errorf("%q gives %+v", text, r)
		}
		if err := s.Check("hub"); err == nil || !strings.Contains(err.Error(), "e.toml:3: desired: only a node") {
			t.Errorf("a hub says %v", err)
		}
	}
}

func TestWhatCannotGoWithDesiredValuesIsRefused(t *testing.T) {
	t.Parallel()
	for _, line := range []string{
		"local = true", "start = 'new'", "ordered = true", "global = true", "versions = 'newest'", "event-header = 'Id'",
		"event-field = 'id'", "key-field = 'sku'", "version-field = 'rev'", "retention = '1d'", "key-retention = '1d'",
	} {
		key, _, _ := strings.Cut(line, " ")
		if _, problem := load(t, desiredRoute+line, nil, nil); !strings.HasPrefix(problem, "e.toml:4: "+key+": ") || !strings.Contains(problem, "desired") {
			t.Errorf("%s gives %q", line, problem)
		}
	}
}
