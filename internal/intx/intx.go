// Package intx serves code that runs inside a transaction: it gives that code
// edgepost's data, and marks its context.
package intx

import (
	"context"

	"github.com/edgepost/edgepost/store"
)

type key struct{}

// Mark returns ctx, marked as being inside a write transaction. A second write
// begun from there would wait for the first for ever, so the store refuses it.
func Mark(ctx context.Context) context.Context { return context.WithValue(ctx, key{}, true) }

// Marked reports whether ctx comes from [Mark].
func Marked(ctx context.Context) bool { return ctx.Value(key{}) != nil }

// Data turns fn into a function for db's Update, Batch or View.
func Data[Tx any](db store.DB[Tx], fn func(store.Data) error) func(Tx) error {
	return func(tx Tx) error {
		data, err := db.Data(tx)
		if err != nil {
			return err
		}
		return fn(data)
	}
}

// Keys is [Data] for a function that needs only the key space.
func Keys[Tx any](db store.DB[Tx], fn func(store.Keys) error) func(Tx) error {
	return Data(db, func(data store.Data) error { return fn(data.Keys()) })
}

// A Classifier is a [store.Data] whose engine hands the application errors of
// its driver, which package store has no name for.
type Classifier interface{ StoreFailed(err error) bool }

// StoreFailed reports whether err wraps an error by which the engine behind
// data tells of a failing disk or database. The transaction may have ended, and
// data may be nil.
func StoreFailed(data store.Data, err error) bool {
	c, ok := data.(Classifier)
	return ok && c.StoreFailed(err)
}
