package settings

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func TestToGoesToTheRouteDefault(t *testing.T) {
	t.Parallel()
	for text, want := range map[string]string{
		"":                                  "default > http://env;",
		"receive = 'sql'\n" + aRoute:        "r > ;default > http://env;",
		theDefault + "secret = 's'":         "default a.> http://env;",
		theDefault + "to = 'postgres://db'": "default a.> http://env;",
	} {
		s, problem := load(t, text, map[string]string{"EDGEPOST_TO": "http://env"}, nil)
		if problem != "" {
			t.Fatal(problem)
		}
		got := ""
		for _, r := range s.RoutesInForce() {
			got += fmt.Sprintf("%s %s %s;", r.Name, r.Subject, r.To)
		}
		if got != want {
			t.Errorf("%q gives %s, want %s", text, got, want)
		}
	}
}

func TestHeadersReadTheSameInEachFormOfTOML(t *testing.T) {
	t.Parallel()
	for _, form := range []string{
		`headers = { X_Key = "a, b", "X.Y" = 'c' }`,
		"headers = {\n  X_Key = 'a, b', # why\n  'X.Y' = 'c',\n}",
		"headers.X_Key = 'a, b'\ntimeout = '5s'\nheaders.'X.Y' = 'c'",
		"[route.headers]\nX_Key = 'a, b'\n'X.Y' = 'c'",
		aSource + "[ route . headers ]\nX_Key = 'a, b'\n'X.Y' = 'c'",
	} {
		s, problem := load(t, theDefault+aWebhook+form+"\n[[route]]\nname = 'next'\nsubject = '>'", nil, nil)
		if problem != "" {
			t.Fatalf("%q: %s", form, problem)
		}
		if !maps.Equal(s.Routes[1].Headers, Headers{"X_Key": "a, b", "X.Y": "c"}) || s.Routes[0].Headers != nil || s.Routes[2].Headers != nil {
			t.Errorf("%q gives %#v", form, s.Routes)
		}
	}
}

func TestAURLShowsNoPartThatMayBeSecret(t *testing.T) {
	t.Parallel()
	for url, want := range map[URL][2]string{
		"postgres://db:5433/plant":               {"postgres://db:5433/plant", "postgres://db:5433/plant"},
		"postgres://u:p@ss@[::1]:5433/plant":     {"postgres://(hidden)@[::1]:5433/plant", "postgres://[::1]:5433/plant"},
		"postgres:///plant?password=x":           {"postgres:///plant?(hidden)", "postgres:///plant"},
		"postgres://db/plant&password=x":         {"postgres://db/(hidden)", "postgres://db"},
		"postgres://u:12/34@db/plant":            {"postgres://(hidden)", "postgres://(hidden)"},
		"postgres://u:12?34@db/plant":            {"postgres://(hidden)", "postgres://(hidden)"},
		"HTTPS://hooks.example/T0/x?token=y#z":   {"HTTPS://hooks.example/(hidden)?(hidden)", "HTTPS://hooks.example"},
		"https://hooks.example?to=a@b.c&token=y": {"https://(hidden)", "https://(hidden)"},
		"http://h/":                              {"http://h/", "http://h/"},
		"host=db password=x://y":                 {"(hidden)", "(hidden)"},
	} {
		if got := [2]string{url.String(), url.Where()}; got != want {
			t.Errorf("%s shows as %q, want %q", string(url), got, want)
		}
	}
}

func TestTheSecretsOfADestinationNeverShow(t *testing.T) {
	t.Parallel()
	const text = "to = 'postgres://u:hunter2@db/plant?password=hunter2'\n" + aRoute +
		"to = 'https://hunter2@h/hunter2?hunter2'\nsecret = 'hunter2'\nheaders.Authorization = 'hunter2'\n" +
		"[[source]]\nname = 's'\nsubject = 'a'\nfrom = 'amqp://u:hunter2@h'"
	s, problem := load(t, text, nil, nil)
	if problem != "" {
		t.Fatal(problem)
	}
	encoded, err := json.Marshal(s)
	if err != nil {
		t.Fatal(err)
	}
	shown := fmt.Sprintf("%s %+v %s", s.TOML(), s, encoded)
	for _, line := range []string{
		"to = https://h/hunter2", "https://h/hunter2?a=b", "secret = 1hunter2", "secret = 1.5ehunter2", "secret = 0xhunter2", "secret = 2026-hunter2",
		"headers = 'A: hunter2'", "headers = { A: hunter2 }", "headers = { 'A: hunter2' = 1 }", "headers = { A = 1e99_hunter2 }",
		"headers.A = Bearer hunter2", "[route.headers]\nA = thunter2", "[route.headers]\nA: hunter2", "[route.headers]\nA = 'hunter2",
	} {
		_, problem := load(t, aRoute+line, nil, nil)
		if !strings.HasPrefix(problem, "e.toml:") {
			t.Errorf("%q gives %q", line, problem)
		}
		shown += problem + "\n"
	}
	if strings.Contains(shown, "hun") || strings.Contains(shown, "ter2") {
		t.Errorf("a secret shows in:\n%s", shown)
	}
}

func TestASourceStartsAtTheFilesFolderWhateverItsName(t *testing.T) {
	t.Parallel()
	root := t.TempDir()
	for _, dir := range []string{"site [a]", "site a"} {
		if err := os.Mkdir(filepath.Join(root, dir), 0o700); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(filepath.Join(root, dir, "pump.csv"), nil, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	s := &Settings{origins: Origins{}}
	if err := s.read(filepath.Join(root, "site [a]", "e.toml"), strings.NewReader(aSource)); err != nil {
		t.Fatal(err)
	}
	got, err := filepath.Glob(string(s.Sources[0].From))
	if !slices.Equal(got, []string{filepath.Join(root, "site [a]", "pump.csv")}) {
		t.Errorf("%s matches %q, %v", s.Sources[0].From, got, err)
	}
}

func TestASourceMayUseALaneThatStandsBelowIt(t *testing.T) {
	t.Parallel()
	if _, problem := load(t, "allow = ['log.pump.*']\n"+aSource+"lane = 'logs'\n[[lane]]\nname = 'logs'", nil, nil); problem != "" {
		t.Error(problem)
	}
}

func TestASourceOnAHubNamesWhoItsMessagesAreFor(t *testing.T) {
	t.Parallel()
	for text, want := range map[string]string{"prices": `as in "all.prices"`, "all.prices": "<nil>", "{file}": "<nil>", "all._edgepost.x": "reserved"} {
		if got := fmt.Sprint(new(Settings).checkSourceSubject(text, "hub")); !strings.Contains(got, want) {
			t.Errorf("%s gives %s, want %s", text, got, want)
		}
	}
}

func TestAKeyThatIsGivenEmptyIsShown(t *testing.T) {
	t.Parallel()
	s, problem := load(t, theDefault+"to = 'amqp://broker'\nexchange = ''", nil, nil)
	if problem != "" {
		t.Fatal(problem)
	}
	if shown := s.TOML(); !strings.Contains(shown, "\nexchange = \"\"\n") || strings.Contains(shown, "routing-key") {
		t.Errorf("the settings show as:\n%s", shown)
	}
}
