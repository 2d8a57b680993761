package enrol

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/edgepost/edgepost/app/internal/joinfile"
	"github.com/edgepost/edgepost/internal/intx"
	"github.com/edgepost/edgepost/internal/layout"
	"github.com/edgepost/edgepost/store"
)

var (
	identityKey   = []byte{layout.Fleet, 'k'}
	enrolmentKeys = layout.EnrolmentKey("")
)

// enrolment is a node as it is stored.
type enrolment struct {
	At     time.Time `json:"at"`
	Routes int       `json:"routes"`
	// Hash is that of its password, which is random and so needs no salt.
	Hash []byte `json:"hash"`
	// Past is nil in an enrolment that an earlier release stored.
	Past *past `json:"past,omitempty"`
	// Floor is that of its join file, and is zero in such an enrolment too.
	Floor joinfile.Floor `json:"floor,omitzero"`
}

// updateFunc runs a function in a write transaction.
type updateFunc func(context.Context, func(store.Keys) error) error

// Registry is a hub's keys and its enrolled nodes. They live in its store, so
// that a backup of that holds them.
type Registry struct {
	update updateFunc
	view   func(context.Context, func(store.Keys) error) error

	changing sync.Mutex // orders changes, which wait for the disk

	mu       sync.RWMutex
	identity identity
	nodes    map[string]enrolment
}

// OpenRegistry reads the registry in db, and makes the hub's keys at first.
func OpenRegistry[Tx any](ctx context.Context, db store.DB[Tx]) (*Registry, error) {
	r := &Registry{
		nodes:  map[string]enrolment{},
		update: func(ctx context.Context, fn func(store.Keys) error) error { return db.Update(ctx, intx.Keys(db, fn)) },
		view:   func(ctx context.Context, fn func(store.Keys) error) error { return db.View(ctx, intx.Keys(db, fn)) },
	}
	err := r.view(ctx, r.load)
	if errors.Is(err, store.ErrNotFound) {
		if r.identity, err = newIdentity(); err == nil {
			err = r.put(ctx, identityKey, r.identity)
		}
	}
	if err != nil {
		return nil, fmt.Errorf("read the hub's keys and enrolments: %w", err)
	}
	return r, nil
}

func (r *Registry) load(keys store.Keys) error {
	for e, err := range intx.Under(keys, enrolmentKeys) {
		if err != nil {
			return err
		}
		// A damaged one is listed still, and no password fits it.
		var node enrolment
		if e.Damaged || json.Unmarshal(e.Value, &node) != nil {
			node = enrolment{}
		}
		r.nodes[string(e.Key[len(enrolmentKeys):])] = node
	}
	stored, err := keys.Get(identityKey)
	if err != nil {
		return err
	}
	return json.Unmarshal(stored, &r.identity)
}

func (r *Registry) put(ctx context.Context, key []byte, value any) error {
	text, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return r.update(ctx, func(keys store.Keys) error { return keys.Put(key, text) })
}

// enroll returns the node's new password, which ends its old one. It writes
// through update, which may commit more with it.
func (r *Registry) enroll(ctx context.Context, name string, node enrolment, update updateFunc) (string, error) {
	r.changing.Lock()
	defer r.changing.Unlock()
	password := rand.Text()
	hash := sha256.Sum256([]byte(password))
	node.Hash = hash[:]
	text, err := json.Marshal(node)
	if err == nil {
		err = update(ctx, func(keys store.Keys) error { return keys.Put(layout.EnrolmentKey(name), text) })
	}
	if err != nil {
		return "", err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.nodes[name] = node
	return password, nil
}

func (r *Registry) revoke(ctx context.Context, name string, update updateFunc) error {
	r.changing.Lock()
	defer r.changing.Unlock()
	if _, ok := r.node(name); !ok {
		return fmt.Errorf("node %.80q %w: it is not enrolled", name, store.ErrNotFound)
	}
	if err := update(ctx, func(keys store.Keys) error { return keys.Delete(layout.EnrolmentKey(name)) }); err != nil {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.nodes, name)
	return nil
}

func (r *Registry) renewOperator(ctx context.Context) error {
	r.changing.Lock()
	defer r.changing.Unlock()
	id := r.keys()
	id.Operator = rand.Text()
	if err := r.put(ctx, identityKey, id); err != nil {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.identity = id
	return nil
}

func (r *Registry) keys() identity {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return r.identity
}

func (r *Registry) node(name string) (enrolment, bool) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	node, ok := r.nodes[name]
	return node, ok
}

func (e enrolment) takes(password string) bool {
	hash := sha256.Sum256([]byte(password))
	return subtle.ConstantTimeCompare(hash[:], e.Hash) == 1
}
