package httpapi

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"time"

	"github.com/edgepost/edgepost/app/internal/api"
	"github.com/edgepost/edgepost/app/internal/idempotency"
	"github.com/edgepost/edgepost/app/internal/web"
	"github.com/edgepost/edgepost/store"
)

// The first answers under idempotency keys are kept for so much running time, and in so many bytes.
const answerAge, answerBytes = 24 * time.Hour, 64_000_000

// eagerDigest is the largest body whose digest is made before the store's one
// writer is held. A digest can take six times the memory of its request, so a
// larger request first has to show that it is within the limits.
const eagerDigest = 1 << 20

// commit runs write in a shared commit, and answers with its result. Under an
// Idempotency-Key that result commits too, and a repeat gets it from there.
// asked is the request as it was understood, which tells a repeat from a reuse.
func (h *handler[Tx]) commit(r *web.Request, status int, asked any, write func(Tx, store.Data) (any, error)) (any, error) {
	once, err := keyedRequest(r, asked)
	if err != nil {
		return nil, err
	}
	var answer []byte
	var repeat, crowded bool
	recall := func(data store.Data) (err error) {
		answer, err = once.recall(h.answers, data.Keys())
		repeat = answer != nil
		return err
	}
	// A read answers most repeats with no commit, and so on a full disk too.
	if once != nil {
		err = h.viewAsReader(r.Context(), recall)
	}
	if err == nil && !repeat {
		err = h.db.Batch(r.Context(), func(tx Tx) error {
			data, err := h.db.Data(tx)
			if err == nil && once != nil {
				err = recall(data)
			}
			if err != nil || repeat {
				return err
			}
			result, err := write(tx, data)
			if err != nil {
				return err
			}
			if answer, err = api.Encode(result); err == nil && once != nil {
				crowded, err = once.keep(h.answers, data.Keys(), answer)
			}
			return err
		})
	}
	if errors.Is(err, idempotency.ErrReused) {
		return nil, api.NewProblem(http.StatusUnprocessableEntity, err.Error())
	} else if err != nil {
		return nil, err
	}

	if crowded {
		h.warnCrowded.Do(func() {
			h.opts.Logger.Warn("idempotency keys have filled their room, so the oldest are forgotten before their time",
				"bytes", answerBytes, "age", answerAge)
		})
	}
	reply := web.JSON(status, answer)
	if repeat {
		reply.Header = http.Header{"Idempotent-Replayed": {"true"}}
	}
	return reply, nil
}

// viewAsReader is view for a write request, which was not admitted as a reader.
func (h *handler[Tx]) viewAsReader(ctx context.Context, fn func(store.Data) error) error {
	done, err := h.admission.read(ctx)
	if err != nil {
		return err
	}
	defer done()
	return h.view(ctx, fn)
}

// keyed is a request with an Idempotency-Key.
type keyed struct {
	// spellings are the ways to write its key, starting with the way that it used.
	spellings []string
	digest    func() ([sha256.Size]byte, error)
}

// keyedRequest returns nil if r has no Idempotency-Key.
func keyedRequest(r *web.Request, asked any) (*keyed, error) {
	keys := r.Header.Values("Idempotency-Key")
	switch {
	case len(keys) == 0:
		return nil, nil
	case len(keys) > 1:
		return nil, fmt.Errorf("%w Idempotency-Key: it is given %d times", store.ErrInvalid, len(keys))
	}
	spellings, err := idempotency.Spellings(keys[0])
	if err != nil {
		return nil, err
	}
	// Digests are stored, so a field that is added to a request must be left
	// out of its JSON while it is empty.
	k := &keyed{spellings: spellings, digest: sync.OnceValues(func() ([sha256.Size]byte, error) {
		digest := sha256.New()
		err := json.NewEncoder(digest).Encode(asked)
		return [sha256.Size]byte(digest.Sum(nil)), err
	})}
	if len(r.Data) <= eagerDigest {
		_, err = k.digest()
	}
	return k, err
}

// recall returns the first answer, or nil if the key is new. A store may hold a
// different request under each spelling, and then either can be repeated.
func (k *keyed) recall(answers *idempotency.Memory, keys store.Keys) (answer []byte, err error) {
	for _, key := range k.spellings {
		if !answers.Knows(keys, key) {
			continue
		}
		request := idempotency.Request{Key: key}
		request.Digest, err = k.digest()
		if err != nil {
			return nil, err
		}
		if answer, err = answers.Recall(keys, request); !errors.Is(err, idempotency.ErrReused) {
			break
		}
	}
	return answer, err
}

func (k *keyed) keep(answers *idempotency.Memory, keys store.Keys, answer []byte) (early bool, err error) {
	digest, err := k.digest()
	if err != nil {
		return false, err
	}
	return answers.Keep(keys, idempotency.Request{Key: k.spellings[0], Digest: digest}, answer)
}
