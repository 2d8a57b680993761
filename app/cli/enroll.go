package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/edgepost/edgepost/app/internal/api"
	"github.com/edgepost/edgepost/app/internal/client"
	"github.com/edgepost/edgepost/app/internal/daemon"
	"github.com/edgepost/edgepost/app/internal/enrol"
	"github.com/edgepost/edgepost/app/internal/joinfile"
	"github.com/edgepost/edgepost/app/internal/settings"
	"github.com/edgepost/edgepost/app/internal/units"
)

type enrollCmd struct {
	Name   string   `arg:"" help:"The node's name. Enrolling it again ends its old join file."`
	Routes int      `default:"6" placeholder:"N" help:"The most routes that the node may have."`
	Group  []string `sep:"none" placeholder:"GROUP" help:"Put it in this group too. Repeat it for more."`
	JSON   bool     `name:"json" help:"Print JSON, with the numbers of unread commands that are passed over."`

	CA           string `name:"ca" placeholder:"FILE" help:"The authority behind a certificate of your own (default: the node's system's)."`
	User         string `xor:"login" and:"password" placeholder:"NAME" help:"Beside a NATS server of yours: the node's user there."`
	PasswordFile string `and:"password" placeholder:"FILE" help:"A file that holds that user's password."`
	Creds        string `xor:"login" placeholder:"FILE" help:"Or the node's creds file."`
	NKey         string `name:"nkey" xor:"login" placeholder:"FILE" help:"Or its nkey seed."`

	Hub nodeFlags `embed:""`
}

func (cmd *enrollCmd) Run(ctx context.Context, c *call) error {
	// All that can fail here comes first, since enrolling ends the old file.
	given := joinfile.File{User: cmd.User}
	for path, text := range map[*string]*string{&cmd.CA: &given.CA, &cmd.PasswordFile: &given.Password, &cmd.Creds: &given.Creds, &cmd.NKey: &given.NKey} {
		if *path == "" {
			continue
		}
		content, err := os.ReadFile(*path)
		if err != nil {
			return err
		}
		*text = strings.TrimSpace(string(content)) + "\n"
	}
	given.Password = strings.TrimSpace(given.Password)
	if err := given.CheckSecrets(); err != nil {
		return usageError{fmt.Errorf("the join file would not work: %w", err)}
	}
	file, err := os.CreateTemp(".", ".join-*")
	if err != nil {
		return fmt.Errorf("the join file cannot be written here: %w", err)
	}
	defer os.Remove(file.Name())
	defer file.Close()

	admitted, err := askHub(c, &cmd.Hub, func(hub *client.Client) (enrol.Admission, error) {
		return hub.Enroll(ctx, cmd.Name, cmd.Routes, cmd.Group...)
	})
	if err != nil {
		return err
	}
	j := admitted.File
	switch hasLogin := given.User+given.Creds+given.NKey != ""; {
	case j.User == "":
		j.User, j.Password, j.Creds, j.NKey = given.User, given.Password, given.Creds, given.NKey
		if !hasLogin {
			fmt.Fprintf(c.stderr, "The file holds no login. If your NATS server needs one, see \"edgepost fleet permissions %s\", and enrol with --user, --creds or --nkey.\n", j.Node)
		}
	case hasLogin:
		fmt.Fprintln(c.stderr, "This hub gives out its own logins, so yours is not used.")
	}
	if given.CA != "" {
		j.CA, j.Authorities = given.CA, true
	}

	name := filepath.Base(j.Node) + ".join"
	text := json.NewEncoder(file)
	text.SetIndent("", "  ")
	if err := errors.Join(text.Encode(j), file.Sync(), file.Close()); err != nil {
		return err
	}
	if err := os.Rename(file.Name(), name); err != nil {
		return err
	}
	return cmd.report(c, enrolled{Node: j.Node, File: name, URLs: j.URLs, PassedOver: admitted.PassedOver})
}

// enrolled is what the command prints, and holds no secret.
type enrolled struct {
	Node       string         `json:"node"`
	File       string         `json:"file"`
	URLs       []string       `json:"urls"`
	PassedOver api.PassedOver `json:"passed_over"`
}

func (cmd *enrollCmd) report(c *call, e enrolled) error {
	if cmd.JSON {
		return c.sayJSON(e)
	}
	err := errors.Join(
		c.say("Wrote %s, which leads to %s. Keep it secret.", e.File, strings.Join(e.URLs, ", ")),
		c.say("Copy it to the node, and run there: edgepost run --join %s", e.File),
	)
	p := e.PassedOver
	total := p.ToNode + p.ToAll
	if total > 0 {
		err = errors.Join(err, c.say("This passes over %s: %s to %s, and %s to all. Each has a receipt that says so.",
			count(total, "command"), number(p.ToNode), e.Node, number(p.ToAll)))
	}
	if p.MayHaveRun > 0 {
		err = errors.Join(err, c.say("The node may have read and run %s of them: check before you publish those again.", number(p.MayHaveRun)))
	} else if total > 0 {
		err = errors.Join(err, c.say("The node has run none of them: publish again what it still needs."))
	}
	if p.Partial {
		err = errors.Join(err, c.say("The hub could not look at every command, so more may be passed over, with no receipt."))
	}
	return err
}

type credentialCmd struct {
	Renew bool      `help:"End the present password, and make a new one."`
	JSON  bool      `name:"json" help:"Print JSON, and write no file."`
	Hub   nodeFlags `embed:""`
}

func (cmd *credentialCmd) Help() string {
	return "It prints the variables that the nats command reads, and writes the hub's authority to hub-ca.pem."
}

func (cmd *credentialCmd) Run(ctx context.Context, c *call) error {
	login, err := askHub(c, &cmd.Hub, func(hub *client.Client) (enrol.Credential, error) { return hub.Credential(ctx, cmd.Renew) })
	if err != nil {
		return err
	}
	if cmd.JSON {
		return c.sayJSON(login)
	}
	err = errors.Join(c.say("NATS_URL=%s", strings.Join(login.URLs, ",")), c.say("NATS_USER=%s", login.User), c.say("NATS_PASSWORD=%s", login.Password))
	if err != nil || login.CA == "" {
		return err
	}
	const name = "hub-ca.pem"
	if err := os.WriteFile(name, []byte(login.CA), 0o644); err != nil {
		return err
	}
	return c.say("NATS_CA=%s", name)
}

type permissionsCmd struct {
	Name   string `arg:"" help:"The node's name."`
	Routes int    `default:"6" placeholder:"N" help:"The most routes that the node may have."`
	JSON   bool   `name:"json" help:"Print JSON."`

	Config         settings.Path  `group:"The hub's settings" placeholder:"FILE" help:"Its settings file."`
	UpPrefix       string         `group:"The hub's settings" placeholder:"SUBJECT"`
	DownPrefix     string         `group:"The hub's settings" placeholder:"SUBJECT"`
	UpStream       string         `group:"The hub's settings" placeholder:"NAME"`
	DownStream     string         `group:"The hub's settings" placeholder:"NAME"`
	Domain         string         `group:"The hub's settings" placeholder:"NAME"`
	StreamSize     units.Size     `group:"The hub's settings" placeholder:"SIZE"`
	StreamAge      units.Duration `group:"The hub's settings" placeholder:"DURATION"`
	StreamReplicas int            `group:"The hub's settings" placeholder:"N"`
}

func (cmd *permissionsCmd) Run(c *call) error {
	s, err := c.settings()
	if err != nil {
		return err
	}
	plan, err := enrol.NewPlan(daemon.Layout(s), cmd.Name, cmd.Routes, daemon.Streams(s, -1))
	if err != nil {
		return usageError{err}
	}
	if cmd.JSON {
		return c.sayJSON(plan)
	}
	return plan.Write(c.stdout)
}
