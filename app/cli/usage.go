package cli

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/alecthomas/kong"
)

// A flagChecker is a command, or a set of flags in one, with a rule that no tag can state.
type flagChecker interface{ checkFlags() error }

// checkUsage holds a command line to the tags enum, xor and and, to the
// arguments that its command needs, and to each [flagChecker].
func checkUsage(parsed *kong.Context) error {
	cmd := cmp.Or(parsed.Selected(), parsed.Model.Node)
	flags := parsed.Flags()
	values := slices.Clone(cmd.Positional)
	for _, flag := range flags {
		values = append(values, flag.Value)
	}
	return cmp.Or(checkChoices(values), checkOwnRules(cmd), checkComplete(cmd), checkCombination(flags))
}

func checkChoices(values []*kong.Value) error {
	for _, v := range values {
		given := reflect.Indirect(v.Target)
		if v.Enum != "" && given.IsValid() && !slices.Contains(v.EnumSlice(), given.String()) {
			return fmt.Errorf("%s must be one of %s but got %q", v.ShortSummary(), quoteAll(v.EnumSlice(), ","), given.String())
		}
	}
	return nil
}

func checkOwnRules(cmd *kong.Node) error {
	for _, part := range partsOf(cmd) {
		if checker, ok := reflect.TypeAssert[flagChecker](part); ok {
			if err := checker.checkFlags(); err != nil {
				return fmt.Errorf("%s: %w", cmd.Path(), err)
			}
		}
	}
	return nil
}

// checkComplete names the subcommands or the arguments that are missing.
func checkComplete(cmd *kong.Node) error {
	var names []string
	for _, child := range cmd.Children {
		names = append(names, child.Name)
	}
	if len(names) > 0 {
		return fmt.Errorf("expected one of %s", quoteAll(names, ", "))
	}
	for _, arg := range cmd.Positional {
		if arg.Required && !arg.Set {
			names = append(names, arg.Summary())
		}
	}
	if len(names) > 0 {
		return fmt.Errorf("expected %q", strings.Join(names, " "))
	}
	return nil
}

// checkCombination looks for flags that exclude each other, or need each other.
func checkCombination(flags []*kong.Flag) error {
	for i, first := range flags {
		for _, second := range flags[i+1:] {
			switch {
			case first.Set && second.Set && overlap(first.Xor, second.Xor):
				return fmt.Errorf("--%s and --%s can't be used together", first.Name, second.Name)
			case first.Set != second.Set && overlap(first.And, second.And):
				return fmt.Errorf("--%s and --%s must be used together", first.Name, second.Name)
			}
		}
	}
	return nil
}

func overlap(a, b []string) bool {
	return slices.ContainsFunc(a, func(group string) bool { return slices.Contains(b, group) })
}

func quoteAll(words []string, between string) string {
	quoted := make([]string, len(words))
	for i, word := range words {
		quoted[i] = strconv.Quote(word)
	}
	return strings.Join(quoted, between)
}
