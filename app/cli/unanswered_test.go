package cli

import (
	"fmt"
	"strings"
	"testing"
)

func TestTheSilentNodesOfALargeFleetFitOnAScreen(t *testing.T) {
	var names []string
	for i := range 2000 {
		names = append(names, fmt.Sprint("pump-", i))
	}
	var out strings.Builder
	if err := sayUnanswered(&call{stdout: &out}, names); err != nil {
		t.Fatal(err)
	}
	text := out.String()
	if !strings.HasPrefix(text, "2,000 nodes yet to answer:\n  pump-0, ") || !strings.HasSuffix(text, "pump-99\n  and 1,900 more, which --json lists\n") || strings.Count(text, "\n") > 24 {
		t.Error(text)
	}
}
