package docs_test

import (
	"regexp"
	"strings"
	"testing"
)

func walkLogFiles(t *testing.T, r *reader) {
	const subject, row = "pump.log.north_csv", `{"time":"08:00","level":"4,2"}`
	expect(t, read("docs/reference/log-files.md"), regexp.QuoteMeta("`"+row+"` to `"+subject+"`"))
	l := newLaptop(t)
	l.write("edgepost.toml", strings.Replace(r.next("toml"), "/var/log/pump", l.dir, 1))
	l.write("north.csv", r.next("csv"))
	l.follow("edgepost run --config edgepost.toml")
	expect(t, l.sh("edgepost tail --count 1"), regexp.QuoteMeta(subject), regexp.QuoteMeta(row))
}
