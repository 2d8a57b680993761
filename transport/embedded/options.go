package embedded

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"slices"
	"strconv"
	"time"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/edgepost/edgepost/transport/jetstream"
)

// Options set a server up. The zero value is one with no port.
type Options struct {
	// Listen is the host:port for other clients. Port 0 picks a free one.
	Listen string
	// ConfigFile is a NATS configuration file, which can make the server a
	// leaf node or a member of a cluster. The options here win over it.
	ConfigFile string

	// Streams are created when missing, and never changed. Subjects that no
	// stream stores go to one that the server keeps for them, EDGEPOST.
	Streams []jetstream.StreamConfig
	// StreamSize limits EDGEPOST. It defaults to 1 GiB, or to half of what
	// the limits of Streams leave of MaxDisk if that is less. If it is zero,
	// a stream that exists keeps its limit.
	StreamSize int64
	// DiscardOld makes a full EDGEPOST drop its oldest messages, whether or
	// not they were read. By default it refuses new ones.
	DiscardOld bool

	// MaxDisk limits all streams together. It defaults to 4 GiB more than the
	// limits of Streams and StreamSize add up to.
	MaxDisk int64
	// MaxMemory limits the streams that are kept in memory, to 64 MiB by default.
	MaxMemory int64
	// SyncAlways syncs each message before it is acknowledged.
	SyncAlways bool

	// BeforeWrite may block, to slow what enters the server from the link and from
	// [Server.InProcessConn]. It is told of at most 64 KiB at a time, by many
	// goroutines at once. A reload does not change it.
	BeforeWrite func(bytes int)

	// Logger gets the server's warnings and errors, and the rest as debug.
	Logger *slog.Logger
	// Link sets up this process's own link: its credentials, if the server
	// has users, or the domain of a hub that a leaf node sends to.
	Link jetstream.Options
	// Adjust has the last word on the server's options.
	Adjust func(*server.Options)
}

func (o *Options) logger() *slog.Logger {
	return cmp.Or(o.Logger, o.Link.Logger, slog.New(slog.DiscardHandler))
}

func (o *Options) server(dir string) (*server.Options, error) {
	if dir == "" {
		return nil, errors.New("the folder's name is empty")
	}
	if min(o.StreamSize, o.MaxDisk, o.MaxMemory) < 0 {
		return nil, errors.New("StreamSize, MaxDisk and MaxMemory cannot be negative")
	}
	config := &server.Options{}
	if o.ConfigFile != "" {
		var err error
		if config, err = server.ProcessConfigFile(o.ConfigFile); err != nil {
			return nil, fmt.Errorf("ConfigFile %s: %w", o.ConfigFile, err)
		}
	}
	if err := o.listen(config); err != nil {
		return nil, err
	}
	config.JetStream, config.StoreDir, config.NoSigs = true, dir, true
	config.JetStreamMaxStore = cmp.Or(o.MaxDisk, max(config.JetStreamMaxStore, 0), o.reserved()+o.StreamSize+4<<30)
	config.JetStreamMaxMemory = cmp.Or(o.MaxMemory, max(config.JetStreamMaxMemory, 0), 64<<20)
	config.SyncAlways = config.SyncAlways || o.SyncAlways

	// A node on a slow link needs seconds to shake hands, and minutes for a
	// large message, during which it answers no ping.
	config.TLSTimeout = cmp.Or(config.TLSTimeout, 30)
	config.AuthTimeout = cmp.Or(config.AuthTimeout, 30)
	config.MaxPingsOut = cmp.Or(config.MaxPingsOut, 5)
	config.WriteDeadline = cmp.Or(config.WriteDeadline, 2*time.Minute)
	if o.Adjust != nil {
		o.Adjust(config)
	}
	return config, nil
}

func (o *Options) listen(config *server.Options) error {
	if o.Listen == "" {
		config.DontListen = config.Port == 0
		if config.DontListen && (config.Cluster.Port != 0 || config.Gateway.Port != 0) {
			// Such a server does not start routing until it takes clients.
			return errors.New("a member of a cluster needs a port for clients: set Listen")
		}
		return nil
	}
	host, text, err := net.SplitHostPort(o.Listen)
	port, portErr := strconv.ParseUint(text, 10, 16)
	if err != nil || portErr != nil {
		return fmt.Errorf("the address to listen on, %q, must be like 127.0.0.1:4222", o.Listen)
	}
	config.Host, config.Port = host, cmp.Or(int(port), server.RANDOM_PORT)
	return nil
}

// reserved adds up the limits of the streams in the options.
func (o *Options) reserved() (bytes int64) {
	for _, cfg := range slices.Concat(o.Streams, o.Link.Streams) {
		bytes += max(cfg.MaxBytes, 0)
	}
	return bytes
}

func (o *Options) streamBytes(config *server.Options) int64 {
	return cmp.Or(o.StreamSize, max(min(1<<30, (config.JetStreamMaxStore-o.reserved())/2), 1))
}
