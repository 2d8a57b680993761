package cli

import (
	"reflect"
	"testing"

	"github.com/alecthomas/kong"
)

func TestEachCommandCanBeCheckedAndRunWithoutKongsHooks(t *testing.T) {
	t.Parallel()
	for _, cmd := range kong.Must(&commands{}).Model.Leaves(false) {
		switch cmd.Target.Addr().Interface().(type) {
		case plainCommand, longCommand:
		case nodeCommand, storeCommand:
			if nodeFlagsOf(cmd) == nil {
				t.Errorf("%s has no flags to find its node by", cmd.FullPath())
			}
		default:
			t.Errorf("%s has no Run method of a known form", cmd.FullPath())
		}
		for node := cmd; node != nil; node = node.Parent {
			for _, part := range partsOf(node) {
				for _, hook := range []string{"Validate", "BeforeReset", "BeforeResolve", "BeforeApply", "AfterApply", "AfterRun"} {
					if part.MethodByName(hook).IsValid() {
						t.Errorf("nothing calls %s of %s: see flagChecker", hook, part.Type())
					}
				}
			}
			for _, v := range node.Values() {
				if v.Flag != nil && v.Required || v.Enum != "" && !isText(v.Target.Type()) {
					t.Errorf("checkUsage does not know the tags of %s in %s", v.ShortSummary(), node.FullPath())
				}
			}
		}
	}
}

func isText(t reflect.Type) bool {
	return t.Kind() == reflect.String || t.Kind() == reflect.Pointer && isText(t.Elem())
}

func TestWrongUsageIsNamedBeforeAnythingRuns(t *testing.T) {
	t.Parallel()
	nowhere := "--addr=unix:" + t.TempDir() + "/none"
	expect(t, 2, `expected one of "get", "set", "rm", "ls"`, "state", nowhere)
	expect(t, 2, `Try "edgepost state set --help"`, "state", "set", nowhere)
	expect(t, 2, `expected "<value>"`, "state", "set", "k", nowhere)
	expect(t, 2, `--state must be one of "pending","sent","confirmed" but got "lost"`, "outbox", "ls", "--state=lost", nowhere)
	expect(t, 2, `must be one of "run","hub"`, "config", "node")
	expect(t, 2, `--file and --wait can't be used together`, "publish", "a", "--wait", "--file=f", nowhere)
	expect(t, 2, `--user and --password-file must be used together`, "fleet", "enroll", "n", "--user=u", nowhere)
	expect(t, 2, `dead drop: give refs`, "dead", "drop", nowhere)
	expect(t, 2, `outbox replay: say what to replay`, "outbox", "replay", nowhere)
}
