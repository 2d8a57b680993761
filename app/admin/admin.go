// Package admin serves the operator's routes of a node as one [http.Handler]:
// status, health, flush, the outbox, the inbox, dead letters and a hub's
// fleet and groups, and a page at its root that shows them. A Go program that mounts it
// can be operated from a browser and with the edgepost command.
//
// It knows no engine and no broker. The routes are described in docs/reference/http.md.
package admin

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"net/http"
	"slices"
	"time"

	"github.com/edgepost/edgepost/app"
	"github.com/edgepost/edgepost/app/internal/api"
	"github.com/edgepost/edgepost/app/internal/liveness"
	"github.com/edgepost/edgepost/app/internal/web"
)

// Options set up the handler. With their zero value it answers only requests
// that came in on loopback or a Unix socket. It never answers a web page on
// another origin.
type Options struct {
	// Token must then come with each request, in the header
	// "Authorization: Bearer TOKEN", except for GET /healthz and the page,
	// which asks for it. With one, requests may come in on any address. TLS is
	// the server's job.
	Token string
	// Hosts are the names that requests may use, besides localhost and IP
	// addresses. Refusing others stops DNS rebinding. If there are none, a
	// request that brings the token over the network may use any.
	Hosts []string
	// AllowRemote lets requests come in on any address with no token. It is
	// for a program that authenticates them before the handler.
	AllowRemote bool
	// Note is shown in the status.
	Note string
	// Warnings adds to the status what else needs attention at the moment.
	Warnings func(context.Context) []string
	// Enrolled adds to a hub's fleet the nodes that it expects, and since when.
	Enrolled func() map[string]time.Time
}

// New returns the handler. To mount it under a path, use [http.StripPrefix].
func New[Tx any](node *app.Node[Tx], opts Options) http.Handler {
	h := handler[Tx]{node: node, opts: opts}
	const get, post = http.MethodGet, http.MethodPost
	return &web.Mux{
		Guard: web.Guard{Token: opts.Token, Hosts: opts.Hosts, AllowRemote: opts.AllowRemote},
		Routes: []web.Route{
			{Method: get, Path: "/", Open: true, Handle: page},
			{Method: get, Path: "/healthz", Open: true, Handle: h.health},
			{Method: get, Path: "/v1/status", Handle: h.status},
			{Method: post, Path: "/v1/flush", Params: []string{"timeout"}, Handle: h.flush},

			{Method: get, Path: "/v1/messages/{id}", Handle: h.message},
			{Method: post, Path: "/v1/messages/{id}/park", Handle: h.park},
			{Method: get, Path: "/v1/outbox", Params: []string{"state", "lane", "first", "last", "since", "until", "limit", "after"}, Handle: h.listOutbox},
			{Method: post, Path: "/v1/outbox/replay", MaxBody: web.SmallBody, Handle: web.WithBody(h.replay)},
			{Method: post, Path: "/v1/outbox/pause", Handle: h.pause},
			{Method: post, Path: "/v1/outbox/resume", Handle: h.resume},

			{Method: get, Path: "/v1/inbox/{route}", Params: []string{"limit", "after"}, Handle: h.listInbox},
			{Method: post, Path: "/v1/inbox/{route}/rewind", MaxBody: web.SmallBody, Handle: web.WithBody(h.rewind)},
			{Method: post, Path: "/v1/inbox/{route}/step-over", MaxBody: web.SmallBody, Handle: web.WithBody(h.stepOver)},

			{Method: get, Path: "/v1/dead", Params: []string{"direction", "route", "limit", "after"}, Handle: h.listDead},
			{Method: post, Path: "/v1/dead/retry", Params: []string{"direction", "route", "expired"}, Handle: h.retryAllDead},
			{Method: post, Path: "/v1/dead/drop", Params: []string{"direction", "route", "expired"}, Handle: h.dropAllDead},
			{Method: get, Path: "/v1/dead/{ref}", Handle: h.showDead},
			{Method: post, Path: "/v1/dead/{ref}/retry", Handle: h.retryDead},
			{Method: post, Path: "/v1/dead/{ref}/drop", Handle: h.dropDead},

			{Method: get, Path: "/v1/fleet", Params: []string{"roll_call"}, Handle: h.onHub(h.fleet)},
			{Method: get, Path: "/v1/groups", Handle: h.onHub(h.listGroups)},
			{Method: post, Path: "/v1/groups/{group}/add", MaxBody: membersBody, Handle: h.onHub(web.WithBody(h.addToGroup))},
			{Method: post, Path: "/v1/groups/{group}/remove", MaxBody: membersBody, Handle: h.onHub(web.WithBody(h.removeFromGroup))},
			{Method: post, Path: "/v1/groups/{group}/delete", Handle: h.onHub(h.deleteGroup)},
		},
	}
}

type handler[Tx any] struct {
	node *app.Node[Tx]
	opts Options
}

// health names only the part that has failed, because it needs no token.
func (h handler[Tx]) health(r *web.Request) (any, error) {
	err := liveness.Check(r.Context(), h.node)
	if errors.Is(err, liveness.ErrServer) {
		err = api.NewProblem(http.StatusServiceUnavailable, "the embedded server does not recover: GET /v1/status says why")
	} else if err != nil && r.Context().Err() == nil {
		err = api.NewProblem(http.StatusServiceUnavailable, "the store cannot be used: GET /v1/status says why")
	}
	return web.OK(err)
}

func (h handler[Tx]) status(r *web.Request) (any, error) {
	s, err := h.node.Status(r.Context())
	var warnings []string
	if h.opts.Warnings != nil {
		warnings = h.opts.Warnings(r.Context())
	}
	return api.NewStatus(s, h.opts.Note, warnings), err
}

func (h handler[Tx]) flush(r *web.Request) (any, error) {
	ctx, timeout := r.Context(), r.Params.Duration("timeout")
	if err := r.Params.Err(); err != nil {
		return nil, err
	}
	if timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, timeout)
		defer cancel()
	}
	err := h.node.Flush(ctx)
	if errors.Is(err, context.DeadlineExceeded) {
		err = api.NewProblem(http.StatusGatewayTimeout, err.Error())
	}
	return web.OK(err)
}

func (h handler[Tx]) fleet(r *web.Request) (any, error) {
	rollCall := r.Params.Bool("roll_call")
	if err := r.Params.Err(); err != nil {
		return nil, err
	}
	if rollCall {
		if err := h.node.RollCall(r.Context()); err != nil {
			return nil, err
		}
	}
	groups, err := h.groups(r.Context())
	if err != nil {
		return nil, err
	}
	byName := h.fleetByName()
	for _, group := range slices.Sorted(maps.Keys(groups)) {
		for _, name := range groups[group] {
			if n, listed := byName[name]; listed {
				n.Groups = append(n.Groups, group)
				byName[name] = n
			}
		}
	}
	nodes := slices.AppendSeq([]api.FleetNode{}, maps.Values(byName))
	slices.SortFunc(nodes, func(a, b api.FleetNode) int { return cmp.Compare(a.Name, b.Name) })
	return api.Fleet{Nodes: nodes}, nil
}

// fleetByName returns the nodes that are enrolled or have reported.
func (h handler[Tx]) fleetByName() map[string]api.FleetNode {
	byName := map[string]api.FleetNode{}
	for _, m := range h.node.Fleet() {
		byName[m.Name] = api.FleetNode{Member: m}
	}
	if h.opts.Enrolled != nil {
		for name, at := range h.opts.Enrolled() {
			n := byName[name]
			n.Name, n.Enrolled = name, at.Truncate(time.Second)
			byName[name] = n
		}
	}
	return byName
}
