package engine

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
)

// script is a database whose transaction is the names of those who ran in it.
// A commit fails if it holds "refused" or "unsure".
type script struct{ log []string }

var errScripted = errors.New("scripted")

func (s *script) transact(_ context.Context, body func(Step[*[]string]) error) (bool, error) {
	var tx []string
	err := body(func(fn func(*[]string) error) error { return fn(&tx) })
	unsure := slices.Contains(tx, "unsure")
	if err == nil && (unsure || slices.Contains(tx, "refused")) {
		err = errScripted
	}
	s.log = append(s.log, fmt.Sprint(tx, err == nil))
	return unsure, err
}

func TestBatchSharesCommitsAndRerunsOnlyWhatIsSafe(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ callers, transactions, failed string }{
		{"a b c", "[a b c] true", ""},
		{"bad a b", "[bad] false; [a b] true", "bad"},
		{"a b bad c", "[a b bad] false; [a b] true; [bad] false; [c] true", "bad"},
		{"a shy b", "[a shy] false; [a] true; [shy b] true", ""},
		{"a refused b", "[a refused b] false; [a] true; [refused] false; [b] true", "refused"},
		{"a unsure b", "[a unsure b] false", "a unsure b"},
		{"a refused bad b", "[a refused bad] false; [a refused] false; [a] true; [refused] false; [bad] false; [b] true", "refused bad"},
	} {
		t.Run(c.callers, func(t *testing.T) {
			t.Parallel()
			synctest.Test(t, func(t *testing.T) {
				var db script
				r := NewRunner(db.transact)
				defer r.Close()
				names := strings.Fields(c.callers)
				errs := make([]error, len(names))
				var wg sync.WaitGroup
				r.token <- struct{}{} // so that all are waiting, in order
				for i, name := range names {
					wg.Go(func() {
						errs[i] = r.Batch(t.Context(), func(tx *[]string) error {
							*tx = append(*tx, name)
							if name == "bad" || name == "shy" && len(*tx) > 1 {
								return errScripted
							}
							return nil
						})
					})
					synctest.Wait()
				}
				r.token.release()
				wg.Wait()
				if got := strings.Join(db.log, "; "); got != c.transactions {
					t.Errorf("transactions:\n got %s\nwant %s", got, c.transactions)
				}
				for i, name := range names {
					if want := slices.Contains(strings.Fields(c.failed), name); (errs[i] != nil) != want {
						t.Errorf("%s got %v", name, errs[i])
					}
				}
			})
		})
	}
}
