// Package apilist holds what edgepost offers against a committed list of it,
// one name a line. A line that the code no longer yields is a broken promise,
// and nothing here removes one.
package apilist

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
)

var add = flag.Bool("add", false, "add new names to the API listings")

// Check fails the test unless the file at path lists exactly what is offered.
// With the flag -add it first adds the lines that the file lacks.
func Check(t *testing.T, path string, offered []string) {
	t.Helper()
	if err := check(path, offered, *add); err != nil {
		t.Error(err)
	}
}

func check(path string, offered []string, add bool) error {
	text, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	listed := strings.FieldsFunc(string(text), func(r rune) bool { return r == '\n' || r == '\r' })
	slices.Sort(listed)
	offered = slices.Compact(slices.Sorted(slices.Values(offered)))

	var faults []error
	if lost := without(listed, offered); len(lost) > 0 {
		faults = append(faults, fmt.Errorf("incompatible change: programs may rely on these lines of %s:\n%s", path, strings.Join(lost, "\n")))
	}
	switch fresh := without(offered, listed); {
	case len(fresh) == 0:
	case add && len(faults) == 0:
		return os.WriteFile(path, []byte(strings.Join(offered, "\n")+"\n"), 0o644)
	default:
		faults = append(faults, fmt.Errorf("%s lacks these; if they are to be kept for good, run make api:\n%s", path, strings.Join(fresh, "\n")))
	}
	return errors.Join(faults...)
}

// without returns the lines that are not in others.
func without(lines, others []string) []string {
	return slices.DeleteFunc(slices.Clone(lines), func(line string) bool { return slices.Contains(others, line) })
}
