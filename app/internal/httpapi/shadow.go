package httpapi

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/edgepost/edgepost/app"
	"github.com/edgepost/edgepost/app/internal/api"
	"github.com/edgepost/edgepost/app/internal/enrol"
	"github.com/edgepost/edgepost/app/internal/web"
	"github.com/edgepost/edgepost/app/shadow"
	"github.com/edgepost/edgepost/store"
)

// The routes that read a shadow. Their handlers see to their own admission, since they may wait.
const ownShadowPath, nodeShadowPath = "/v1/shadow", "/v1/shadow/{node}"

var shadowParams = []string{"prefix", "limit", "after", "wait"}

// A shadowCursor is what the parameter after holds: a revision to wait past or, with
// a key, the place where a page of that revision ended.
type shadowCursor struct{ revision, key string }

// pageMark starts a cursor that has a key, and never a revision.
const pageMark = "page."

// String spells a cursor with a key. A key holds no line break.
func (c shadowCursor) String() string {
	return pageMark + base64.RawURLEncoding.EncodeToString([]byte(c.key+"\n"+c.revision))
}

func parseShadowCursor(after string) (shadowCursor, error) {
	encoded, paging := strings.CutPrefix(after, pageMark)
	if !paging {
		return shadowCursor{revision: after}, nil
	}
	text, err := base64.RawURLEncoding.DecodeString(encoded)
	key, revision, found := strings.Cut(string(text), "\n")
	if err != nil || !found || key == "" {
		return shadowCursor{}, fmt.Errorf("%w parameter after: %.40q is not the revision or the next of an answer", store.ErrInvalid, after)
	}
	return shadowCursor{revision: revision, key: key}, nil
}

func (h *handler[Tx]) ownShadow(r *web.Request) (any, error) {
	if h.node.Role() != app.RoleNode {
		return nil, api.NewProblem(http.StatusNotFound, "this is a hub, which has no shadow of its own: ask for /v1/shadow/NAME, with a node, a group or all")
	}
	return h.readShadow(r, "")
}

func (h *handler[Tx]) nodeShadow(r *web.Request) (any, error) {
	if h.node.Role() != app.RoleHub {
		return nil, api.NewProblem(http.StatusNotFound, "this is a node, which has only its own shadow: leave the name out, or ask the hub")
	}
	name := r.PathValue("node")
	answer, err := h.readShadow(r, name)
	if err != nil {
		return nil, err
	}
	answer.Warnings = h.addressees.targetWarnings(name)
	return answer, nil
}

// readShadow takes an empty name on a node.
func (h *handler[Tx]) readShadow(r *web.Request, name string) (api.Shadow, error) {
	ctx, p := r.Context(), &r.Params
	q := shadow.Query{Node: name, Prefix: p.Text("prefix"), Limit: p.CountUpTo("limit", api.MaxPage, api.MaxValues)}
	after, err := parseShadowCursor(p.Text("after"))
	wait := p.Duration("wait")
	if err := errors.Join(p.Err(), err); err != nil {
		return api.Shadow{}, err
	}
	if after.key == "" && after.revision != "" && wait > 0 {
		if err := h.awaitRevision(ctx, name, after.revision, wait); err != nil {
			return api.Shadow{}, err
		}
		// When the server stops, a request that was waiting gets the values as they are.
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(context.WithoutCancel(ctx), web.Patience)
		defer cancel()
	}
	q.After = after.key
	page, err := h.shadowPage(ctx, q)
	if err != nil {
		return api.Shadow{}, err
	}
	if after.key != "" && page.Revision != after.revision {
		return api.Shadow{}, fmt.Errorf("%w: the values have changed since the page before: start again from the first", store.ErrConflict)
	}
	answer := api.Shadow{Desired: page.Desired, Reported: page.Reported, From: page.From, Revision: page.Revision}
	if page.Next != "" {
		answer.Next = shadowCursor{revision: page.Revision, key: page.Next}.String()
	}
	return answer, nil
}

func (h *handler[Tx]) shadowPage(ctx context.Context, q shadow.Query) (page shadow.Page, err error) {
	done, err := h.admission.read(ctx)
	if err != nil {
		return page, err
	}
	defer done()
	err = h.db.View(ctx, func(tx Tx) (err error) {
		page, err = h.shadows.Read(tx, q)
		return err
	})
	return page, err
}

// awaitRevision returns nil when the revision is another, the wait is over or ctx
// ends. Only a request that does have to wait counts as a waiter, and it holds no
// reader's place meanwhile.
func (h *handler[Tx]) awaitRevision(ctx context.Context, name, revision string, wait time.Duration) error {
	now, err := h.shadowPage(ctx, shadow.Query{Node: name, Limit: 1})
	if err != nil || now.Revision != revision {
		return err
	}
	leave, err := h.admission.enterWaiter(ctx)
	if err != nil {
		return err
	}
	defer leave()
	ctx, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	if err := h.shadows.Wait(ctx, name, revision); ctx.Err() == nil {
		return err
	}
	return nil
}

func (h *handler[Tx]) listTargets(r *web.Request, _ *enrol.Hub) (any, error) {
	answer := api.Targets{Targets: []api.Target{}}
	err := h.db.View(r.Context(), func(tx Tx) error {
		targets, err := h.shadows.Targets(tx)
		for _, t := range targets {
			answer.Targets = append(answer.Targets, api.Target(t))
		}
		return err
	})
	return answer, err
}

func (h *handler[Tx]) listDrift(r *web.Request, _ *enrol.Hub) (any, error) {
	drift, err := h.drift(r.Context())
	answer := api.Drift{Nodes: make([]api.DriftingNode, len(drift))}
	for i, d := range drift {
		n := api.DriftingNode{Node: d.Node, Lags: d.Lags, Unsupported: d.Unsupported, Stalled: d.Stalled, Differing: d.Differing}
		for _, difference := range d.Differences {
			n.Differences = append(n.Differences, api.Difference(difference))
		}
		answer.Nodes[i] = n
	}
	return answer, err
}

// drift also covers the nodes that are enrolled and have never connected.
func (h *handler[Tx]) drift(ctx context.Context) ([]shadow.Drift, error) {
	return h.shadows.Drift(ctx, slices.Collect(maps.Keys(h.opts.Hub.Enrolled()))...)
}
