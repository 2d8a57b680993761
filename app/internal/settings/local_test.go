package settings

import (
	"strings"
	"testing"
)

func TestWhatALocalLaneWouldAlwaysRefuseIsRefusedAtTheStart(t *testing.T) {
	t.Parallel()
	const (
		route    = "[[route]]\nname = 'r'\nlocal = true\nsubject = 'a.*'\n"
		allLocal = "[[lane]]\nname = 'default'\nlocal = true\n"
		here     = "[[lane]]\nname = 'here'\nlocal = true\n"
		source   = "[[source]]\nname = 's'\nfrom = '*.csv'\n"
	)
	for text, want := range map[string]string{
		here + "subjects = ['a.>']\n":                                                                "",
		here + "subjects = ['a.>', 'b.>']\n":                                                         `e.toml:8: subjects: lane here is local, and no [[route]] with local = true takes "b.>"`,
		source + "subject = 'a.{file}'\n" + allLocal:                                                 "",
		source + "subject = '{file}'\n" + allLocal:                                                   "",
		source + "subject = 'b.{file}'\n" + allLocal:                                                 `e.toml:8: subject: lane default is local, and no [[route]] with local = true takes "b.{file}"`,
		source + "subject = 'b'\n" + here:                                                            "",
		source + "subject = 'b'\nlane = 'here'\n" + here:                                             "e.toml:8: subject: lane here is local",
		source + "subject = 'b'\nlane = 'urgent'\n" + allLocal:                                       "",
		source + "subject = 'b.c'\n" + here + "subjects = ['*.c']\n":                                 "e.toml:8: subject: lane here is local",
		source + "subject = 'b.{file}'\n" + allLocal + "[[lane]]\nname = 'up'\nsubjects = ['b.x']\n": "",
		"dead-letter-subject = 'a.dead'\n" + allLocal:                                                "",
		"dead-letter-subject = 'dead'\n" + here:                                                      "",
		"dead-letter-subject = 'dead'\n" + allLocal:                                                  "e.toml:5: dead-letter-subject: lane default is local",
	} {
		if _, problem := load(t, route+text, nil, nil); !strings.HasPrefix(problem, want) || want == "" && problem != "" {
			t.Errorf("%q gives %q, want %q", text, problem, want)
		}
	}
}
