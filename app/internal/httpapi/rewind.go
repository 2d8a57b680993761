package httpapi

import (
	"fmt"

	"github.com/edgepost/edgepost/app/internal/api"
	"github.com/edgepost/edgepost/app/internal/web"
	"github.com/edgepost/edgepost/inbox"
	"github.com/edgepost/edgepost/store"
)

// rewind stands in for that of package admin, which knows no route of desired values.
func (h *handler[Tx]) rewind(r *web.Request, opts inbox.RewindOptions) (any, error) {
	route := r.PathValue("route")
	resend := h.opts.Resend[route]
	switch {
	case resend == nil:
		rewound, err := h.node.Inbox().Reread(r.Context(), route, opts)
		return api.Rewound{OK: true, Rewound: rewound}, err
	case opts.Seq != 0 || !opts.Since.IsZero():
		return nil, fmt.Errorf("%w request: route %s takes desired values, which have no history: leave out the sequence or the time", store.ErrInvalid, route)
	}
	return api.Rewound{OK: true, Desired: true}, resend(r.Context())
}
