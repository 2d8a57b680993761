package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/edgepost/edgepost/app/internal/api"
	"github.com/edgepost/edgepost/app/internal/client"
	"github.com/edgepost/edgepost/app/internal/daemon"
	"github.com/edgepost/edgepost/app/internal/storefile"
)

type fleetCmd struct {
	Ls          fleetLsCmd     `cmd:"" help:"Show each node, online or not."`
	Enroll      enrollCmd      `cmd:"" aliases:"enrol" help:"Admit a node, and write its join file."`
	Revoke      revokeCmd      `cmd:"" help:"End a node's access, and take it out of its groups."`
	Group       groupCmd       `cmd:"" help:"Keep groups of nodes, to command them or set their values together."`
	Credential  credentialCmd  `cmd:"" help:"Print the login for your own NATS clients."`
	Permissions permissionsCmd `cmd:"" help:"Print the streams and a node's permissions, for a NATS cluster of yours."`
}

// connectHub is connect with a hub's defaults.
func (f *nodeFlags) connectHub(c *call) (*client.Client, error) {
	s, err := c.settings()
	if err != nil {
		return nil, err
	}
	if f.Addr == "" && !namesStore(s) {
		hub := daemon.Hub()
		hub.SetDefaults(s)
		addr, _ := storefile.Address(storefile.Path(s)) // the default may do
		f.Addr = cmp.Or(addr, listenAddr(s), hub.HTTPAddr)
	}
	return f.connect(c)
}

// askHub says how to start a hub if there is none.
func askHub[T any](c *call, f *nodeFlags, ask func(*client.Client) (T, error)) (answer T, err error) {
	hub, err := f.connectHub(c)
	if err == nil {
		answer, err = ask(hub)
	}
	if errors.Is(err, client.ErrNoNode) {
		err = errors.New(`no hub is running there: start one with "edgepost hub", or give its address with --addr`)
	}
	return answer, err
}

type fleetLsCmd struct {
	JSON    bool      `name:"json" help:"Print a JSON array."`
	Refused bool      `help:"With --json, also list the names that are refused and not enrolled."`
	Hub     nodeFlags `embed:""`
}

func (cmd *fleetLsCmd) Run(ctx context.Context, c *call) error {
	entries, err := askHub(c, &cmd.Hub, func(hub *client.Client) ([]fleetEntry, error) { return fleetEntries(ctx, hub) })
	if err != nil {
		return err
	}
	all := api.Page[fleetEntry]{Messages: entries}
	// Anybody can make a name up, so a script gets those only if it asks.
	if !cmd.JSON || !cmd.Refused {
		all.Messages = slices.DeleteFunc(slices.Clone(entries), fleetEntry.onlyRefused)
	}
	list := listing[fleetEntry]{
		none:    `No node is enrolled or has reported. Add one with "edgepost fleet enroll NAME".`,
		heading: []string{"NODE", "STATE", "LAST CONTACT", "VERSION", "PENDING", "OLDEST", "QUOTA", "DEAD", "DROPPED", "MISSING"},
		row:     func(e fleetEntry) []string { return fleetRow(e.FleetNode) },
		page:    func(client.Page) (api.Page[fleetEntry], error) { return all, nil },
	}
	if slices.ContainsFunc(entries, func(e fleetEntry) bool { return len(e.Groups) > 0 }) {
		list.heading = append(list.heading, "GROUPS")
		list.row = func(e fleetEntry) []string { return append(fleetRow(e.FleetNode), firstNames(e.Groups)) }
	}
	err = list.print(c, listFlags{JSON: cmd.JSON})
	if err == nil && !cmd.JSON {
		err = c.sayRefused(entries)
	}
	if left := len(entries) - len(all.Messages); cmd.JSON && left > 0 {
		fmt.Fprintf(c.stderr, "The hub also refuses %s. To list those too, add --refused.\n", count(left, "other name"))
	}
	for _, n := range entries {
		if n.Twins {
			fmt.Fprintf(c.stderr, "Two live nodes use the name %s, and both run its commands. Enrol one under another name.\n", n.Name)
		}
	}
	return err
}

func fleetRow(n api.FleetNode) []string {
	state, oldest := "offline", "-"
	switch {
	case n.LastContact.IsZero():
		return []string{n.Name, state, "never", "-", "-", "-", "-", "-", "-", "-"}
	case n.Twins:
		state = "online twice"
	case n.Online:
		state = "online"
	}
	if n.Pending > 0 {
		oldest = age(n.OldestSeconds)
	}
	return []string{
		n.Name, state, age(max(0, time.Since(n.LastContact).Seconds())) + " ago", n.Version, number(n.Pending), oldest,
		size(n.Bytes) + " of " + size(n.Quota), number(n.Dead), number(n.Dropped), number(n.Missing),
	}
}

type revokeCmd struct {
	Name string    `arg:"" help:"The node's name."`
	Hub  nodeFlags `embed:""`
}

func (cmd *revokeCmd) Run(ctx context.Context, c *call) error {
	revoked, err := askHub(c, &cmd.Hub, func(hub *client.Client) (api.Revoked, error) { return hub.Revoke(ctx, cmd.Name) })
	switch {
	case err != nil:
		return err
	case !revoked.Ended:
		return fmt.Errorf("node %s is off the list, but keeps its access until you remove its user from your NATS server", cmd.Name)
	}
	return c.say("Node %s is revoked, and disconnected.", cmd.Name)
}
