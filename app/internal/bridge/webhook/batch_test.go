package webhook

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/edgepost/edgepost/inbox"
)

// runScript posts a batch with a word for each message, such as "n1/a/2s/fails": its
// sender, its key, how long its request takes, and how that ends. It returns when each began.
func runScript(t *testing.T, o Options, script string) (starts string, run *batchRun) {
	var batch []inbox.Message
	for i, word := range strings.Fields(script) {
		parts := strings.Split(word+"/", "/")
		batch = append(batch, inbox.Message{Seq: uint64(i), Sender: parts[0], Key: parts[1], Subject: parts[2], ID: parts[3]})
	}
	began, at := time.Now(), strings.Fields(strings.Repeat("- ", len(batch)))
	run = newBatchRun(batch, o, 30*time.Second)
	run.post(t.Context(), func(m inbox.Message) result {
		at[m.Seq] = fmt.Sprint(time.Since(began).Milliseconds())
		takes, _ := time.ParseDuration(m.Subject)
		time.Sleep(takes)
		if m.ID == "" {
			return result{}
		}
		asked, err := time.ParseDuration(m.ID)
		return result{err: errors.New(m.ID), outage: err == nil, wait: asked}
	})
	return strings.Join(at, " "), run
}

func TestABatchStartsEachRequestInItsTurn(t *testing.T) {
	t.Parallel()
	const uuid = "0b9f6a52-7c1d-4e0a-9d55-3f2a8c6e1b47"
	wide := Options{Concurrency: 8}
	for name, c := range map[string]struct {
		options      Options
		script, want string
	}{
		"one key goes one at a time":        {wide, "n1/a/10ms n1/b/15ms n1/a/10ms n1/b/1ms n1/a/1ms", "0 0 10 15 20"},
		"each sender has its own keys":      {wide, "n1/a/10ms n2/a/10ms", "0 0"},
		"a sender's keyless go in turn":     {wide, "n1//10ms n2//10ms n1//10ms n1/-/1ms", "0 0 10 0"},
		"spellings of a UUID are one key":   {wide, "n1/" + uuid + "/10ms n1/{" + strings.ToUpper(uuid) + "}/10ms n1/urn:uuid:" + uuid + "/1ms", "0 10 20"},
		"the earliest takes a free place":   {Options{Concurrency: 2}, "n1/a/10ms n1/b/50ms n1/a/10ms n1/c/10ms n1/a/10ms", "0 0 10 20 30"},
		"a failure holds back its key":      {wide, "n1/a/10ms/fails n1/b/20ms n1/a/1ms n1/b/1ms", "0 0 - 20"},
		"a keyless failure holds back none": {wide, "n1//10ms/fails n1//1ms", "0 10"},
		"ordered is one queue":              {Options{Concurrency: 8, Ordered: true}, "n1/a/10ms n2/b/10ms n3//10ms/fails n4/c/1ms", "0 10 20 -"},
		"global joins senders' keys":        {Options{Concurrency: 8, Global: true}, "n1/a/10ms n2/a/10ms/fails n3/a/1ms n1//5ms n2//5ms", "0 10 - 0 0"},
		"an outage stops all starts":        {wide, "n1//10ms/0s n1/b/20ms n1//1ms n1/b/1ms", "0 0 - -"},
		"none starts after the slice":       {wide, "n1/a/600ms n1/a/600ms n1/a/600ms", "0 600 -"},
		"others go on beside a slow one":    {wide, "n1/slow/5s n1/a/2s n1/a/2s n1/a/2s n1/a/2s", "0 0 2000 4000 -"},
		"none starts with too little time":  {wide, "n1/x/900ms n1/x/30s n1/a/29s n1/a/1500ms n1/a/1s", "0 900 0 29000 -"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				got, run := runScript(t, c.options, c.script)
				if got != c.want {
					t.Fatalf("%s began at %s ms, want %s", c.script, got, c.want)
				}
				for i, at := range strings.Fields(got) {
					if done := at != "-" && run.batch[i].ID == ""; done != (run.outcomes[i] == nil) {
						t.Errorf("message %d has the outcome %v", i, run.outcomes[i])
					}
				}
			})
		})
	}
}

func TestTheOutageThatAsksForTheLongestWaitIsReported(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		_, run := runScript(t, Options{Concurrency: 8}, "n1/a/9ms n1/b/1ms/5s n1/c/2ms/90s n1/d/3ms/7s")
		wantError(t, run.report(), "message 1 of the batch: at message 2, 90s")
	})
}

func TestAnOutageNamesTheEarliestMessageThatMetIt(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		_, run := runScript(t, Options{Concurrency: 8}, "n1/a/9ms n1/a/1ms n1/b/5ms/0s n1/c/1ms/0s n1/d/7ms/0s")
		wantError(t, run.report(), "at message 2, ")
	})
}
