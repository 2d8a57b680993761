package desired

import (
	"bytes"
	"context"
	"runtime"
	"slices"

	"github.com/edgepost/edgepost/app/shadow"
	"github.com/edgepost/edgepost/store"
)

// A sweep compares all values with a route's copy, a page at a time.
type sweep struct {
	state sweepState
	// after is the last key that was compared.
	after string
}

type sweepState int

const (
	noSweep sweepState = iota
	sweepDue
	sweeping
)

func (f *feed[Tx]) resend(ctx context.Context) error {
	return update(ctx, f.db, func(_ Tx, keys store.Keys) (bool, error) {
		f.hints.addAll()
		return true, spoilSetup(keys, f.route.Name)
	})
}

// sweepOn returns the keys that differ on the sweep's next page, if there is a sweep.
func (f *feed[Tx]) sweepOn(ctx context.Context) (differing []string, err error) {
	if f.sweep.state == noSweep && f.hints.takeSweep() {
		f.sweep.state = sweepDue
	}
	if f.sweep.state == sweepDue {
		// To take the write lock also waits for the commit of the change that has asked for the sweep.
		err = update(ctx, f.db, func(_ Tx, keys store.Keys) (changed bool, err error) {
			f.given, changed, err = openCopy(keys, f.route)
			return changed, err
		})
		if err != nil {
			return nil, err
		}
		// A large change leaves the collector expecting twice its size, which the sweep's garbage would fill.
		runtime.GC()
		f.sweep.state = sweeping
	}
	if f.sweep.state == noSweep {
		return nil, nil
	}
	var next string
	err = f.db.View(ctx, func(tx Tx) (err error) {
		differing, next, err = f.differences(tx, f.sweep.after)
		return err
	})
	if err != nil {
		return nil, err
	}
	f.sweep.after = next
	if next == "" {
		f.sweep.state = noSweep
	}
	return differing, nil
}

// differences compares a page of values with a page of the copy, as far as both reach.
// That is up to next, or to the end if next is empty.
func (f *feed[Tx]) differences(tx Tx, after string) (differing []string, next string, err error) {
	data, err := f.db.Data(tx)
	if err != nil {
		return nil, "", err
	}
	page, err := f.values.Read(tx, shadow.Query{After: after, Limit: batchKeys, SkipReported: true})
	if err != nil {
		return nil, "", err
	}
	given, next, err := f.given.page(data.Keys(), after, batchKeys)
	if err != nil {
		return nil, "", err
	}
	if next == "" || page.Next != "" && page.Next < next {
		next = page.Next
	}
	for key, value := range page.Desired {
		if !takes(f.route.Filter, key) {
			continue
		}
		if !bytes.Equal(given[key], digest(f.given.salt, value)) {
			differing = append(differing, key)
		}
		delete(given, key)
	}
	for key := range given {
		differing = append(differing, key)
	}
	differing = slices.DeleteFunc(differing, func(key string) bool { return next != "" && key > next })
	slices.Sort(differing)
	return differing, next, nil
}
