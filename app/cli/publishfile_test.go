package cli

import (
	"errors"
	"slices"
	"testing"
	"testing/synctest"

	"github.com/edgepost/edgepost/app/internal/rowfile"
)

func TestRowsThatWaitGatherIntoFullBatchesInOrder(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		const n = 2*batchLines + 5
		broken := errors.New("broken")
		rows := func(yield func(rowfile.Row, error) bool) {
			for i := 1; i <= n; i++ {
				if !yield(rowfile.Row{Number: i}, nil) {
					return
				}
			}
			yield(rowfile.Row{Number: n + 1}, broken)
		}
		batches := gather(t.Context(), rows, func(rowfile.Row) {})
		var sizes []int
		var last batch
		next := 1
		synctest.Wait()
		for last = range batches {
			sizes = append(sizes, len(last.lines))
			for _, row := range last.lines {
				if row.Number != next {
					t.Fatalf("row %d came in the place of %d", row.Number, next)
				}
				next++
			}
			synctest.Wait()
		}
		if !slices.Equal(sizes, []int{batchLines, batchLines, 5}) || !errors.Is(last.err, broken) || last.errLine != n+1 {
			t.Errorf("the batches have %v rows, and end with %v at line %d", sizes, last.err, last.errLine)
		}
	})
}

func TestAWarningThatCannotBePrintedHoldsUpNoEarlierRow(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		rows := func(yield func(rowfile.Row, error) bool) {
			_ = yield(rowfile.Row{Number: 1}, nil) && yield(rowfile.Row{Number: 2}, nil)
		}
		printed := make(chan struct{})
		defer close(printed)
		batches := gather(t.Context(), rows, func(row rowfile.Row) {
			if row.Number == 2 {
				<-printed
			}
		})
		synctest.Wait()
		if len(batches) == 0 {
			t.Error("the first row is not on offer")
		}
	})
}
