package httpapi

import (
	"net/http"

	"github.com/edgepost/edgepost/app/internal/api"
	"github.com/edgepost/edgepost/app/internal/enrol"
	"github.com/edgepost/edgepost/app/internal/joinfile"
	"github.com/edgepost/edgepost/app/internal/web"
)

// onHub guards a route that only a hub has.
func (h *handler[Tx]) onHub(handle func(*web.Request, *enrol.Hub) (any, error)) func(*web.Request) (any, error) {
	return func(r *web.Request) (any, error) {
		if h.opts.Hub == nil {
			return nil, api.NewProblem(http.StatusNotFound, api.NotAHub)
		}
		return handle(r, h.opts.Hub)
	}
}

func (h *handler[Tx]) enroll(r *web.Request, hub *enrol.Hub) (any, error) {
	routes := r.Params.Count("routes", joinfile.DefaultRoutes)
	if err := r.Params.Err(); err != nil {
		return nil, err
	}
	return hub.Enroll(r.Context(), h.opts.Tail.Link, r.PathValue("node"), routes, r.Params.Values["group"]...)
}

func (h *handler[Tx]) revoke(r *web.Request, hub *enrol.Hub) (any, error) {
	defer h.addressees.forget(r.PathValue("node"))
	if err := hub.Revoke(r.Context(), r.PathValue("node")); err != nil {
		return nil, err
	}
	return api.Revoked{Ended: hub.OwnsServer()}, h.node.Forget(r.Context(), r.PathValue("node"))
}

func credential(r *web.Request, hub *enrol.Hub) (any, error) {
	renew := r.Params.Bool("renew")
	if err := r.Params.Err(); err != nil {
		return nil, err
	}
	return hub.Credential(r.Context(), renew)
}

func refused(_ *web.Request, hub *enrol.Hub) (any, error) {
	list, _ := hub.Refused()
	return api.Refused{Names: append([]api.Refusal{}, list...)}, nil
}
