package httpapi

import (
	"compress/gzip"
	"fmt"
	"io"
	"os"
	"strings"
	"testing"

	"github.com/edgepost/edgepost/outbox"
)

func underKey(key, body string, status int, has string) step {
	return step{call: "POST /v1/publish/a", body: body, headers: []string{"Idempotency-Key", key}, status: status, has: has}
}

func TestAKeyIsTheSameBareAndInQuotes(t *testing.T) {
	onEngines(t, func(_ *testing.T, r *rig) {
		long := strings.Repeat("x", 255)
		// Each row is one key, and no two rows are.
		keys := [][]string{
			{`k`, `"k"`}, {`"j"`, `j`}, {`K`}, {`'k'`}, {`"k`, `"\"k"`}, {`"\"k\""`}, {`" k"`},
			{`"a\\b"`, `a\b`}, {`"a\b"`, `"\"a\\b\""`}, {`"k";v=1`}, {long, `"` + long + `"`},
		}
		r.start()
		for i, spellings := range keys {
			for _, key := range spellings {
				r.run(underKey(key, "x", 201, fmt.Sprintf(`.%d"`, i+1)), underKey(key, "y", 422, "different request"))
			}
		}
		r.run(underKey(`""`, "x", 400, "1 to 255"))
		r.wantPending(uint64(len(keys)))
	})
}

// The stores in testdata are of commit 355dfc5, which took each spelling for a
// key of its own. It got the bodies 1 to 5 under these keys, in this order:
// bare, "quoted", both, "both" and "a\"b".
func TestKeysThatAnEarlierReleaseStoredAreFoundInEitherSpelling(t *testing.T) {
	onEngines(t, func(t *testing.T, r *rig) {
		file, err := os.Open("testdata/keys." + r.engine + ".gz")
		must(t, err)
		defer file.Close()
		unpacked, err := gzip.NewReader(file)
		must(t, err)
		stored, err := io.ReadAll(unpacked)
		must(t, err)
		must(t, os.WriteFile(r.path(), stored, 0o600))
		r.start()
		for body, spellings := range map[string][]string{
			"1": {`bare`, `"bare"`}, "2": {`quoted`, `"quoted"`}, "3": {`both`, `"both"`}, "4": {`both`, `"both"`}, "5": {`a"b`, `"a\"b"`},
		} {
			for _, key := range spellings {
				r.run(underKey(key, body, 201, "."+body+`"`), underKey(key, "other", 422, "different request"))
			}
		}
		r.wantPending(5)
		r.run(underKey(`"\"quoted\""`, "2", 201, ""))
		r.wantPending(6)
	})
}

func TestTheClientKeepsKeysApartThatDifferInSpaces(t *testing.T) {
	t.Parallel()
	r := newRig(t, "bolt").start()
	for _, key := range []string{"k", " k", "k ", `"k"`, "k ", " "} {
		_, err := r.client.Publish(t.Context(), outbox.Message{Subject: "a"}, key)
		must(t, err)
	}
	r.wantPending(4)
}

func TestALargeRequestIsKnownAgainUnderItsKey(t *testing.T) {
	onEngines(t, func(_ *testing.T, r *rig) {
		r.cfg.Outbox.MaxMessageSize = 2 * eagerDigest
		body := strings.Repeat("x", eagerDigest+1)
		r.start().run(underKey("k", body, 201, `.1"`), underKey("k", body, 201, `.1"`), underKey("k", body+"x", 422, ""))
	})
}

func TestAVersionIsTheSameHoweverItIsSpelled(t *testing.T) {
	onEngines(t, func(_ *testing.T, r *rig) {
		key := []string{"Idempotency-Key", "k"}
		r.start().run(
			step{call: "POST /v1/publish/a?key=k&version=4.0", headers: key, status: 201, has: `.1"`},
			step{call: "POST /v1/publish/a?key=k", headers: append(key, "Edgepost-Version", "4e0"), status: 201, has: `.1"`},
			step{call: "POST /v1/publish/a?key=k&version=4", headers: key, status: 201, has: `.1"`},
			step{call: "POST /v1/publish/a?key=k&version=4.5", status: 400, has: "whole number"},
			step{call: "POST /v1/publish/a?key=k&version=1.8e18", status: 400, has: "plain digits"},
			step{call: postTx, body: `{"check":[{"key":"k","version":0.0}],"set":[{"key":"k","value":1}]}`, status: 200},
			step{call: postTx, body: `{"check":[{"key":"k","version":"1"}]}`, status: 200},
			step{call: postTx, body: `{"publish":[{"subject":"a","event":1800000000000101}]}`, status: 400, has: "expected a string"},
		)
	})
}
