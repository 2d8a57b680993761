package app

import (
	"cmp"
	"fmt"
	"log/slog"
	"slices"
	"strings"

	"github.com/edgepost/edgepost/inbox"
	"github.com/edgepost/edgepost/internal/subject"
	"github.com/edgepost/edgepost/internal/wire"
	"github.com/edgepost/edgepost/outbox"
	"github.com/edgepost/edgepost/store"
)

// Config sets up a node. Only Name is required.
type Config struct {
	// Name is made of letters, digits, - and _. No two nodes on one broker may
	// share it.
	Name string
	// Logger defaults to [slog.Default].
	Logger *slog.Logger

	// Role lays subjects out for a fleet, and turns on receipts and reports.
	// By default subjects are used as given.
	Role Role
	// UpPrefix and DownPrefix start the subjects of a role. Defaults: "up", "down".
	UpPrefix, DownPrefix string

	// Outbox and Inbox take their name, and by default their logger, from the
	// fields above. A role decides Outbox.Prefix, and its routes read under
	// Inbox.Prefixes as well as under the role's own.
	Outbox outbox.Config
	Inbox  inbox.Config

	// Streams is for a hub, or a node with a server of its own.
	Streams StreamOptions
}

// Role is what a node is in a fleet: one of its nodes, or its hub.
type Role string

// The roles, which are those of the commands run and hub.
const (
	// RoleNode sends a.b as up.<name>.a.b. Its routes read under down.<name>
	// and down.all, and see what follows.
	RoleNode Role = "node"
	// RoleHub sends n1.a.b as down.n1.a.b. Its routes read under up, and see
	// what follows, which starts with the sender's name. It sets Outbox.StrictTTL.
	RoleHub Role = "hub"
)

// withDefaults returns c with the settings of its outbox and inbox filled in.
func (c Config) withDefaults() (Config, error) {
	given := c
	c.Logger = cmp.Or(c.Logger, slog.Default())
	c.UpPrefix, c.DownPrefix = cmp.Or(c.UpPrefix, wire.DefaultUp), cmp.Or(c.DownPrefix, wire.DefaultDown)
	c.Outbox.Name, c.Outbox.Logger = c.Name, cmp.Or(c.Outbox.Logger, c.Logger)
	c.Inbox.Name, c.Inbox.Logger = c.Name, cmp.Or(c.Inbox.Logger, c.Logger)
	if c.Role != "" {
		if err := c.takeRole(); err != nil {
			return c, err
		}
	}
	c.warnOfOverridden(given)
	return c, nil
}

func (c *Config) fleet() wire.Fleet { return wire.Fleet{Up: c.UpPrefix, Down: c.DownPrefix} }

// takeRole gives the outbox and the inbox the prefixes of the role.
func (c *Config) takeRole() error {
	var reads []string
	switch c.Role {
	case RoleNode:
		if c.Name == wire.Everyone {
			return fmt.Errorf("%w node name %q: it stands for every node", store.ErrInvalid, c.Name)
		}
		c.Outbox.Prefix = c.fleet().From(c.Name)
		reads = []string{c.fleet().To(c.Name), c.fleet().To(wire.Everyone)}
	case RoleHub:
		c.Outbox.Prefix, c.Outbox.StrictTTL = c.DownPrefix, true
		reads, c.Inbox.SenderInSubject = []string{c.UpPrefix}, true
	default:
		return fmt.Errorf("%w role %q: use %q, %q or none", store.ErrInvalid, c.Role, RoleNode, RoleHub)
	}
	for _, prefix := range c.Inbox.Prefixes {
		if !slices.Contains(reads, prefix) {
			reads = append(reads, prefix)
		}
	}
	c.Inbox.Prefixes = reads
	return nil
}

// checkForRole refuses a message that does not fit the node's role, or whose
// subject would pass for that of a receipt or a report.
func (c *Config) checkForRole(m outbox.Message) error {
	first, rest, addressed := strings.Cut(m.Subject, ".")
	if c.Role == RoleHub {
		if !addressed && subject.Check(m.Subject) == nil {
			return fmt.Errorf("%w message: subject %q on a hub must start with a node's name or with all, as in all.%[2]s", store.ErrInvalid, m.Subject)
		}
		first, _, _ = strings.Cut(rest, ".")
	}
	switch {
	case first == wire.Own:
		return fmt.Errorf("%w message: subject %q is reserved, since nodes keep %s for themselves", store.ErrInvalid, m.Subject, wire.Own)
	case m.Receipt && c.Role == "":
		return fmt.Errorf("%w message: a receipt needs a way back, so give the node a Role", store.ErrInvalid)
	}
	return nil
}

// warnOfOverridden logs each setting that was given and has no effect. None is
// refused, since programs that set them do run.
func (c *Config) warnOfOverridden(given Config) {
	warn := func(setting, value, used, reason string) {
		if value != "" && value != used {
			c.Logger.Warn("a setting has no effect, since "+reason, "setting", setting, "value", value)
		}
	}
	warn("Outbox.Name", given.Outbox.Name, c.Name, "Name names both halves")
	warn("Inbox.Name", given.Inbox.Name, c.Name, "Name names both halves")
	warn("Outbox.Prefix", given.Outbox.Prefix, c.Outbox.Prefix, "the role decides it: set UpPrefix and DownPrefix")
	if c.Role == "" {
		warn("UpPrefix", given.UpPrefix, wire.DefaultUp, "the node has no Role")
		warn("DownPrefix", given.DownPrefix, wire.DefaultDown, "the node has no Role")
	}
}
