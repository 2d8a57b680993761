package httpapi

import (
	"net/http"

	"github.com/edgepost/edgepost/app/internal/api"
	"github.com/edgepost/edgepost/app/internal/units"
	"github.com/edgepost/edgepost/app/internal/web"
)

func (h *handler[Tx]) listStreams(r *web.Request) (any, error) {
	streams, err := h.node.Streams(r.Context())
	answer := api.Streams{Streams: make([]api.Stream, len(streams))}
	for i, s := range streams {
		answer.Streams[i].Stream = s
		if h.opts.StreamNodes != nil {
			answer.Streams[i].Nodes = h.opts.StreamNodes(r.Context(), s.Name)
		}
	}
	return answer, err
}

func (h *handler[Tx]) resizeStream(r *web.Request) (any, error) {
	text := r.Params.Text("size")
	if err := r.Params.Err(); err != nil {
		return nil, err
	}
	size, err := units.ParseSize(text)
	if err != nil {
		return nil, api.NewProblem(http.StatusBadRequest, "size: "+err.Error())
	}
	return web.OK(h.node.ResizeStream(r.Context(), r.PathValue("name"), int64(size)))
}

func (h *handler[Tx]) purgeStream(r *web.Request) (any, error) {
	node := r.Params.Text("node")
	if err := r.Params.Err(); err != nil {
		return nil, err
	}
	if node == "" && r.Params.Has("node") {
		return nil, api.NewProblem(http.StatusBadRequest, "node is empty: name a node, or leave it out to remove all messages")
	}
	return h.node.PurgeStream(r.Context(), r.PathValue("name"), node)
}

func (h *handler[Tx]) releaseStream(r *web.Request) (any, error) {
	route := r.Params.Text("route")
	if err := r.Params.Err(); err != nil {
		return nil, err
	}
	return web.OK(h.node.ReleaseStream(r.Context(), r.PathValue("name"), route))
}
