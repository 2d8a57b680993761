package app

import (
	"cmp"
	"fmt"
	"log/slog"
	"slices"

	"github.com/edgepost/edgepost/inbox"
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
}

// Role is a node's place in a fleet.
type Role string

// The roles, which are those of the commands run and hub.
const (
	// RoleNode sends a.b as up.<name>.a.b. Its routes read under down.<name>
	// and down.all, and see what follows.
	RoleNode Role = "node"
	// RoleHub sends n1.a.b as down.n1.a.b. Its routes read under up, and see
	// what follows, which starts with the sender's name.
	RoleHub Role = "hub"
)

// settled returns c with the settings of its two halves filled in.
func (c Config) settled() (Config, error) {
	given := c
	c.Logger = cmp.Or(c.Logger, slog.Default())
	c.UpPrefix, c.DownPrefix = cmp.Or(c.UpPrefix, "up"), cmp.Or(c.DownPrefix, "down")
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

// takeRole lays the subjects out for a fleet, and makes way for receipts.
func (c *Config) takeRole() error {
	var reads []string
	switch c.Role {
	case RoleNode:
		if c.Name == wire.Everyone {
			return fmt.Errorf("%w node name %q: it stands for every node", store.ErrInvalid, c.Name)
		}
		c.Outbox.Prefix = c.UpPrefix + "." + c.Name
		reads = []string{c.DownPrefix + "." + c.Name, c.DownPrefix + "." + wire.Everyone}
	case RoleHub:
		c.Outbox.Prefix = c.DownPrefix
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
	c.Outbox.Lanes = append(slices.Clip(c.Outbox.Lanes), outbox.Lane{Name: receiptLaneBeside(c.Outbox.Lanes), Urgent: true})
	if len(c.Outbox.Allow) > 0 {
		c.Outbox.Allow = append(slices.Clip(c.Outbox.Allow), receiptSubject, "*."+receiptSubject)
	}
	return nil
}

// receiptLane names the lane that takeRole added.
func (c *Config) receiptLane() string { return c.Outbox.Lanes[len(c.Outbox.Lanes)-1].Name }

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
		warn("UpPrefix", given.UpPrefix, "up", "the node has no Role")
		warn("DownPrefix", given.DownPrefix, "down", "the node has no Role")
	}
}
