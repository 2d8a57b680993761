package postgres

import (
	"cmp"
	"context"
	"errors"
	"net/url"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/edgepost/edgepost/app/internal/bridge"
)

// hostTimeout leaves time for the next host of a URL when one is silent.
const hostTimeout = 10 * time.Second

// address says how to reach the database.
type address struct {
	// url has the endpoint's certificates among its parameters.
	url      string
	endpoint bridge.Endpoint
}

func parseAddress(e bridge.Endpoint) (address, error) {
	params, err := readParams(e.URL)
	if err != nil {
		return address{}, &bridge.SettingError{Key: "to", Err: err}
	}
	mode := params.Get("sslmode")
	switch {
	case e.CertFile != "" && e.KeyFile == "":
		return address{}, bridge.Malformed("key", "it is needed with cert")
	case e.CertFile == "" && e.KeyFile != "":
		return address{}, bridge.Malformed("cert", "it is needed with key")
	case e.CAFile != "" && (mode == "disable" || mode == "allow" || mode == "prefer"):
		return address{}, bridge.Malformed("ca", "sslmode=%s in the URL verifies no server; take out one of them", mode)
	case e.CertFile != "" && mode == "disable":
		return address{}, bridge.Malformed("cert", "sslmode=disable in the URL sends no certificate; take out one of them")
	}
	added := url.Values{}
	if e.CAFile != "" {
		added.Set("sslrootcert", e.CAFile)
		added.Set("sslmode", cmp.Or(mode, "verify-full"))
	}
	if e.CertFile != "" {
		added.Set("sslcert", e.CertFile)
		added.Set("sslkey", e.KeyFile)
	}
	// pgx checks the rest. It gets no file to read, since one that is missing is an outage.
	if !params.Has("service") {
		_, err = parseConfig(withParams(e.URL, url.Values{"sslrootcert": {""}, "sslcert": {""}, "sslkey": {""}, "passfile": {""}}))
	}
	if err != nil {
		return address{}, &bridge.SettingError{Key: "to", Err: err}
	}
	return address{url: withParams(e.URL, added), endpoint: e}, nil
}

// errUnescaped quotes nothing, since any part of such a URL may be a piece of the password.
var errUnescaped = errors.New("the URL is malformed; in a login or a parameter, write each of @ / ? & = % and space as %40 %2F %3F %26 %3D %25 and %20")

// splitURL splits as PostgreSQL's own client does. Package url would differ on lists of
// hosts, on # and on +.
func splitURL(text string) (login, place, query string) {
	_, rest, _ := strings.Cut(text, "://")
	if i := strings.IndexAny(rest, "@/"); i >= 0 && rest[i] == '@' {
		login, rest = rest[:i], rest[i+1:]
	}
	place, query, _ = strings.Cut(rest, "?")
	return login, place, query
}

// readParams also refuses each URL in which pgx would take a piece of the password for
// something else, and show it in an error.
func readParams(text string) (url.Values, error) {
	if !strings.HasPrefix(text, "postgres://") && !strings.HasPrefix(text, "postgresql://") {
		return nil, errors.New("the URL must start with postgres:// or postgresql://")
	}
	login, place, query := splitURL(text)
	user, _, _ := strings.Cut(login, ":")
	_, err := url.PathUnescape(text)
	if err != nil || strings.Contains(text, " ") || strings.Contains(text, "%00") || strings.Contains(place, "@") || strings.Contains(user, "?") {
		return nil, errUnescaped
	}
	params := url.Values{}
	for _, pair := range strings.FieldsFunc(query, func(r rune) bool { return r == '&' }) {
		name, value, _ := strings.Cut(pair, "=")
		if strings.Count(pair, "=") != 1 || strings.Contains(name, "@") {
			return nil, errUnescaped
		}
		name, _ = url.PathUnescape(name) // The whole text has passed.
		value, _ = url.PathUnescape(value)
		params.Set(name, value)
	}
	return params, nil
}

// withParams adds parameters, which win over those of the same name.
func withParams(text string, params url.Values) string {
	if len(params) == 0 {
		return text
	}
	separator := "&"
	if _, _, query := splitURL(text); query == "" {
		separator = "?"
	}
	return strings.TrimSuffix(text, separator) + separator + strings.ReplaceAll(params.Encode(), "+", "%20")
}

// parseConfig is that of pgx, without the URL in its error.
func parseConfig(text string) (*pgconn.Config, error) {
	cfg, err := pgconn.ParseConfig(text)
	if e, ok := errors.AsType[*pgconn.ParseConfigError](err); ok {
		e.ConnString = ""
		return nil, errors.New(strings.TrimPrefix(e.Error(), "cannot parse ``: "))
	}
	return cfg, err
}

// connect reads the files anew, so that a new password or certificate needs no restart.
func (a address) connect(ctx context.Context) (*pgconn.PgConn, error) {
	cfg, err := parseConfig(a.url)
	if err != nil {
		return nil, err
	}
	cfg.Password, err = a.endpoint.Password(cfg.Password)
	if err != nil {
		return nil, err
	}
	cfg.ConnectTimeout = cmp.Or(cfg.ConnectTimeout, hostTimeout)
	cfg.RuntimeParams["client_encoding"] = "UTF8"
	cfg.RuntimeParams["application_name"] = cmp.Or(cfg.RuntimeParams["application_name"], "edgepost")
	return pgconn.ConnectConfig(ctx, cfg)
}
