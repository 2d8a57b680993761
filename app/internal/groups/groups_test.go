package groups

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/edgepost/edgepost/internal/testkit/testdb"
	"github.com/edgepost/edgepost/store"
)

func TestEachLimitTakesItsLastMemberAndRefusesTheNext(t *testing.T) {
	testdb.Each(t, func(t *testing.T, engine string) {
		err := testdb.New(t, engine).Update(t.Context(), func(d store.Data) error {
			keys := d.Keys()
			want := func(says, group string, nodes ...string) {
				t.Helper()
				_, err := Add(keys, group, nodes, func(string) bool { return false })
				if says == "" && err != nil || says != "" && (!errors.Is(err, store.ErrTooLarge) || !strings.Contains(err.Error(), says)) {
					t.Errorf("adding %q to %s gives %v, want %q", nodes, group, err, says)
				}
			}
			// The limits go by the stored sizes, which spares this test a hundred thousand writes.
			failed := putSize(keys, "big", MaxMembers-1)
			want("it would have 10001", "big", "a", "b")
			want("", "big", "a")
			want("", "big", "a")

			failed = errors.Join(failed, putSize(keys, "rest", MaxMemberships-MaxMembers-1))
			want("together", "small", "a", "b")
			want("", "small", "a")
			_, err := Remove(keys, "big", []string{"a"})
			want("", "small", "b")

			for i := range MaxGroups - 4 {
				failed = errors.Join(failed, putSize(keys, fmt.Sprint("g", i), 0))
			}
			want("", "last")
			want("up to 1000", "more")
			return errors.Join(failed, err)
		})
		if err != nil {
			t.Fatal(err)
		}
	})
}
