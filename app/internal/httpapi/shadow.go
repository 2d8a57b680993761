package httpapi

import (
	"context"
	"errors"
	"maps"
	"net/http"
	"slices"
	"time"

	"github.com/edgepost/edgepost/app"
	"github.com/edgepost/edgepost/app/internal/api"
	"github.com/edgepost/edgepost/app/internal/enrol"
	"github.com/edgepost/edgepost/app/internal/web"
	"github.com/edgepost/edgepost/app/shadow"
)

// The routes that read a shadow. Their handlers see to their own admission, since they may wait.
const ownShadowPath, nodeShadowPath = "/v1/shadow", "/v1/shadow/{node}"

var shadowParams = []string{"prefix", "limit", "after", "wait"}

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
func (h *handler[Tx]) readShadow(r *web.Request, name string) (answer api.Shadow, err error) {
	ctx, p := r.Context(), &r.Params
	q := shadow.Query{Node: name, Prefix: p.Text("prefix"), Limit: p.CountUpTo("limit", api.MaxPage, api.MaxValues)}
	after, err := parseShadowCursor(p.Text("after"))
	wait := p.Duration("wait")
	if err := errors.Join(p.Err(), err); err != nil {
		return api.Shadow{}, err
	}
	if !after.paging() && after.revision != "" && wait > 0 {
		if err := h.awaitRevision(ctx, name, after.revision, wait); err != nil {
			return api.Shadow{}, err
		}
		// When the server stops, a request that was waiting gets the values as they are.
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(context.WithoutCancel(ctx), web.Patience)
		defer cancel()
	}
	err = h.viewShadow(ctx, func(tx Tx) (err error) {
		answer, err = h.shadowPage(tx, q, after)
		return err
	})
	return answer, err
}

// viewShadow holds a reader's place while fn runs.
func (h *handler[Tx]) viewShadow(ctx context.Context, fn func(Tx) error) error {
	done, err := h.admission.read(ctx)
	if err != nil {
		return err
	}
	defer done()
	return h.db.View(ctx, fn)
}

// awaitRevision returns nil when the revision is another, the wait is over or ctx
// ends. Only a request that does have to wait counts as a waiter, and it holds no
// reader's place meanwhile.
func (h *handler[Tx]) awaitRevision(ctx context.Context, name, revision string, wait time.Duration) error {
	var now string
	err := h.viewShadow(ctx, func(tx Tx) (err error) {
		now, err = h.shadowRevision(tx, name)
		return err
	})
	if err != nil || now != revision {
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
