package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"runtime"
	"strings"

	"github.com/alecthomas/kong"

	"github.com/edgepost/edgepost/app/internal/daemon"
	"github.com/edgepost/edgepost/app/internal/demo"
	"github.com/edgepost/edgepost/app/internal/settings"
	"github.com/edgepost/edgepost/app/internal/sqltables"
	"github.com/edgepost/edgepost/internal/layout"
	"github.com/edgepost/edgepost/internal/version"
	"github.com/edgepost/edgepost/store"
)

type runCmd struct {
	Flags settings.Settings `embed:""`
}

func (*runCmd) Help() string {
	return "Each flag is also an environment variable (--sync-wait is EDGEPOST_SYNC_WAIT) and a key in the file of --config. " +
		"A flag beats the variable, which beats the file."
}

func (*runCmd) Run(ctx context.Context, c *call) error { return c.serve(ctx, daemon.Node()) }

type hubCmd struct {
	Flags settings.Settings `embed:""`
}

func (*hubCmd) Help() string { return new(runCmd).Help() }

func (*hubCmd) Run(ctx context.Context, c *call) error { return c.serve(ctx, daemon.Hub()) }

// fitFlagsToRoles hides a hub's flags from the help of run, and a node's from that of hub.
func fitFlagsToRoles(k *kong.Kong) error {
	hubHelp := map[string]string{
		"data":        "Folder for the hub's files (default: edgepost-hub).",
		"node":        "The hub's name, which is remembered (default: hub).",
		"listen":      "HOST:PORT or unix:PATH (default: 127.0.0.1:7421, or a free port if that is taken).",
		"nats-listen": "HOST:PORT for nodes (default: 127.0.0.1:4222). Beyond loopback they must be enrolled.",
	}
	for _, cmd := range k.Model.Children {
		for _, flag := range cmd.Flags {
			role := flag.Tag.Get("role")
			flag.Hidden = flag.Hidden || cmd.Name == "run" && role == "hub" || cmd.Name == "hub" && role == "node"
			if help, ok := hubHelp[flag.Name]; ok && cmd.Name == "hub" {
				flag.Help = help
			}
		}
	}
	return nil
}

func (c *call) serve(ctx context.Context, role daemon.Role) error {
	s, err := c.checkedSettings(role)
	if err != nil {
		return err
	}
	c.lasting = func() error { return runDaemon(ctx, s, role, c.stderr) }
	return nil
}

func runDaemon(ctx context.Context, s *settings.Settings, role daemon.Role, stderr io.Writer) error {
	err := daemon.Run(ctx, s, role, newLogger(s, stderr))
	// A port that is taken may be free at the next try.
	blamed := errors.As(err, new(settings.Fault)) && !errors.As(err, new(*net.OpError))
	if blamed || errors.Is(err, store.ErrInvalid) {
		return usageError{err}
	}
	return err
}

func (c *call) checkedSettings(role daemon.Role) (*settings.Settings, error) {
	s, err := c.settings()
	if err != nil {
		return nil, err
	}
	role.SetDefaults(s)
	if err := role.Check(s); err != nil {
		return nil, usageError{err}
	}
	return s, nil
}

func newLogger(s *settings.Settings, w io.Writer) *slog.Logger {
	var level slog.Level
	_ = level.UnmarshalText([]byte(s.LogLevel)) // the setting's rule admits only the names of levels
	opts := &slog.HandlerOptions{Level: level}
	if s.LogFormat == "json" {
		return slog.New(slog.NewJSONHandler(w, opts))
	}
	return slog.New(slog.NewTextHandler(w, opts))
}

type configCmd struct {
	Of    string            `arg:"" optional:"" enum:"run,hub" default:"run" help:"Whose settings: run or hub."`
	Flags settings.Settings `embed:""`
}

func (cmd *configCmd) Run(c *call) error {
	role := daemon.Node()
	if cmd.Of == "hub" {
		role = daemon.Hub()
	}
	s, err := c.checkedSettings(role)
	if err != nil {
		return err
	}
	_, err = io.WriteString(c.stdout, s.TOML())
	return err
}

type demoCmd struct {
	Engine string `enum:"sqlite,bolt" default:"sqlite" placeholder:"sqlite|bolt" help:"The stores' engine."`
}

func (cmd *demoCmd) Run(ctx context.Context, c *call) error {
	return demo.Run(ctx, cmd.Engine, c.stdout)
}

type schemaCmd struct{}

func (*schemaCmd) Run(c *call) error {
	_, err := fmt.Fprintln(c.stdout, strings.TrimSpace(sqltables.Schema))
	return err
}

type versionCmd struct{}

func (*versionCmd) Run(c *call) error {
	return c.say("edgepost %s (%s, %s/%s, store format %d)", version.String(), runtime.Version(), runtime.GOOS, runtime.GOARCH, layout.Format)
}
