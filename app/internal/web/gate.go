package web

import "context"

// A Gate lets a server that is short of connections know what each is doing,
// and turn requests away. A Mux finds it in the request's context.
type Gate interface {
	// Enter is asked once a request has been read. Unless it refuses, the
	// request is handled, and leave is called when only sending the answer is
	// left, or when a [Stream] has ended.
	Enter(ctx context.Context, route *Route) (leave func(), err error)
	// Expect is told each time that a step of the request's body is due.
	Expect()
}

type gateKey struct{}

// WithGate returns the context for the requests of one connection.
func WithGate(ctx context.Context, g Gate) context.Context {
	return context.WithValue(ctx, gateKey{}, g)
}

func gateOf(ctx context.Context) Gate {
	if g, ok := ctx.Value(gateKey{}).(Gate); ok {
		return g
	}
	return noGate{}
}

type noGate struct{}

func (noGate) Enter(context.Context, *Route) (func(), error) { return func() {}, nil }
func (noGate) Expect()                                       {}
