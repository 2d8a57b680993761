package embedded

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/edgepost/edgepost/store"
)

// startTimeout covers a server that recovers its streams from a slow card.
const startTimeout = 5 * time.Minute

// instance is one run of a NATS server, which cannot be started twice.
type instance struct {
	server *server.Server
	log    *serverLog
	// first holds the options at its start, into which it writes the ports that it picks.
	first *server.Options
	// options are those that it last accepted, as they were given, at the time loaded.
	options *server.Options
	loaded  time.Time
}

// newInstance touches no file and no port.
func newInstance(config *server.Options, logger *slog.Logger) (*instance, error) {
	in := &instance{log: newServerLog(logger), first: config, options: config.Clone()}
	var err error
	if in.server, err = server.NewServer(config); err != nil {
		return nil, fmt.Errorf("%w options: %w", store.ErrInvalid, err)
	}
	in.server.SetLogger(in.log, false, false)
	in.loaded = in.server.ConfigTime()
	return in, nil
}

// start returns when the server is ready. It fails if a full disk kept a stream
// from opening, since a client would take that stream for missing and make it anew.
func (in *instance) start(ctx context.Context) error {
	in.log.starting.Store(true)
	defer in.log.starting.Store(false)
	in.server.Start()
	for began := time.Now(); ctx.Err() == nil; {
		ready := in.server.ReadyForConnections(100 * time.Millisecond)
		if err := in.log.fault(); err != nil || ready {
			return err
		}
		if time.Since(began) > startTimeout {
			return fmt.Errorf("it is not ready after %v", startTimeout)
		}
	}
	return ctx.Err()
}

// stop may be called again, and without start.
func (in *instance) stop() {
	in.server.Shutdown()
	in.server.WaitForShutdown()
}

func (in *instance) reload(config *server.Options) error {
	given := config.Clone()
	if err := in.server.ReloadOptions(config); err != nil {
		return err
	}
	in.options, in.loaded = given, in.server.ConfigTime()
	return nil
}

// reloadedDirectly reports whether the server has options that reload did not give it.
func (in *instance) reloadedDirectly() bool { return !in.server.ConfigTime().Equal(in.loaded) }

// successor returns a server with the options and the ports of this one, which has stopped.
func (in *instance) successor() (*instance, error) {
	config := in.options.Clone()
	config.Port, config.LeafNode.Port = in.first.Port, in.first.LeafNode.Port
	config.Cluster.Port, config.Gateway.Port = in.first.Cluster.Port, in.first.Gateway.Port
	config.Websocket.Port, config.MQTT.Port = in.first.Websocket.Port, in.first.MQTT.Port
	return newInstance(config, in.log.logger)
}

// hasPeers reports whether clients can reach the server by way of another.
func (in *instance) hasPeers() bool {
	o := in.first
	return o.LeafNode.Port != 0 || len(o.LeafNode.Remotes) > 0 || o.Cluster.Port != 0 || o.Gateway.Port != 0
}

// serving is the instance that connections within the process lead to. A new one
// takes the place of the last only once it is ready.
type serving struct {
	instance    atomic.Pointer[instance]
	url         atomic.Pointer[string]
	beforeWrite func(int) // may be nil
}

func (s *serving) set(in *instance) {
	var url string
	if in.server.Addr() != nil {
		url = in.server.ClientURL()
	}
	s.url.Store(&url)
	s.instance.Store(in)
}

func (s *serving) server() *server.Server { return s.instance.Load().server }

func (s *serving) InProcessConn() (net.Conn, error) {
	conn, err := s.server().InProcessConn()
	if err != nil || s.beforeWrite == nil {
		return conn, err
	}
	return &pacedConn{conn, s.beforeWrite}, nil
}
