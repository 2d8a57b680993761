package postgres

import (
	"errors"
	"maps"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/edgepost/edgepost/app/internal/bridge"
	"github.com/edgepost/edgepost/internal/testkit/pgtest"
	"github.com/edgepost/edgepost/internal/testkit/testcert"
)

const secret = "s3cr3t"

// newLogin makes a role that may create nothing, and returns its URL.
func newLogin(t *testing.T, db *pgtest.DB) *url.URL {
	name := "Hub of " + db.Name
	db.Exec(`CREATE ROLE "` + name + `" LOGIN PASSWORD '` + secret + `'; REVOKE CREATE ON SCHEMA public FROM PUBLIC`)
	u := parseURL(t, db.URL)
	u.User = url.UserPassword(name, secret)
	return u
}

func TestALoginThatMayNotCreateTablesGivesTheSQLAndThenGoesOn(t *testing.T) {
	t.Parallel()
	for name, setUp := range map[string]string{
		"NoTables":    "SELECT",
		"NoSchema":    "REVOKE USAGE ON SCHEMA public FROM PUBLIC",
		"OwnSchema":   `CREATE SCHEMA "Plant"; ALTER DATABASE DB SET search_path = "$user", "Plant"`,
		"NewSchema":   "ALTER DATABASE DB SET search_path = plant",
		"NoPrivilege": "CREATE TABLE " + messagesTable.Name + messagesTable.Definition,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db := pgtest.Database(t)
			h := newHub(t, newLogin(t, db).String(), "")
			db.Exec(strings.Replace(setUp, "DB", db.Name, 1))
			_, sql, _ := strings.Cut(h.expectOutage(numbered(1, 3), "GRANT INSERT ON "), "owner run: ")
			db.Exec("SET search_path = '';" + sql + ".") // That is how the status ends it.
			h.deliverAll(numbered(1, 3))
			expectRows(t, db, "SELECT data FROM edgepost_messages ORDER BY n", "1 2 3")
		})
	}
}

func TestAPolicyRefusesARowAndAMissingPrivilegeNone(t *testing.T) {
	t.Parallel()
	db := pgtest.Database(t)
	h := newHub(t, newLogin(t, db).String(), insertReading)
	db.Exec(createReadings + `GRANT CREATE ON SCHEMA public TO PUBLIC; GRANT USAGE ON readings_n_seq TO PUBLIC;
		ALTER TABLE readings ENABLE ROW LEVEL SECURITY; CREATE POLICY p ON readings WITH CHECK (value <> 2)`)
	h.expectOutage(numbered(1, 3), "permission denied for table readings")
	db.Exec("GRANT INSERT ON readings TO PUBLIC")
	refusals, _ := h.deliver(numbered(1, 3))
	expectWords(t, errors.Join(refusals...), "row-level security")
	expectRows(t, db, selectReadings, "1 3")
}

func TestThePasswordFileIsReadForEachConnection(t *testing.T) {
	t.Parallel()
	db := pgtest.Database(t)
	u, file := newLogin(t, db), filepath.Join(t.TempDir(), "password")
	u.Scheme, u.User = "postgresql", url.User(u.User.Username())
	db.Exec("GRANT CREATE ON SCHEMA public TO PUBLIC")
	h := hubAt(t, bridge.Endpoint{URL: u.String(), PasswordFile: file}, "")
	h.expectOutage(numbered(1, 1), "read the password file")
	must(t, os.WriteFile(file, []byte("old-"+secret), 0o600))
	if cause := h.expectOutage(numbered(1, 1), "28P01"); strings.Contains(cause, secret) || strings.Contains(cause, "\n") || strings.Contains(cause, "TLS") {
		t.Errorf("the cause is %q", cause)
	}
	must(t, os.WriteFile(file, []byte(secret+"\n"), 0o600))
	h.deliverAll(numbered(1, 1))
}

func TestCertificatesAndSSLModeKeepTheirMeaning(t *testing.T) {
	t.Parallel()
	server, own, other := pgtest.Start(t), testcert.New(t), testcert.New(t)
	db := server.Database(t)
	db.Exec("CREATE ROLE " + pgtest.CertificateUser + " LOGIN SUPERUSER")
	hubAt(t, bridge.Endpoint{URL: db.URL, CAFile: own.Cert}, "").expectOutage(numbered(1, 1), "refused TLS")
	must(t, server.ServeTLS(own.Cert, own.Key))

	certified, byName := parseURL(t, db.URL), strings.Replace(db.URL, "127.0.0.1", "localhost", 1)
	certified.User = url.User(pgtest.CertificateUser)
	for _, c := range []struct {
		endpoint bridge.Endpoint
		cause    string
	}{
		{bridge.Endpoint{URL: db.URL + "?sslmode=require"}, ""},
		{bridge.Endpoint{URL: db.URL + "?sslmode=verify-full"}, "x509"},
		{bridge.Endpoint{URL: db.URL, CAFile: own.Cert}, ""},
		{bridge.Endpoint{URL: db.URL, CAFile: other.Cert}, "x509"},
		{bridge.Endpoint{URL: db.URL + "?sslmode=require", CAFile: other.Cert}, "x509"},
		{bridge.Endpoint{URL: db.URL, CAFile: own.Cert + " + missing"}, " + missing: no such file"},
		{bridge.Endpoint{URL: db.URL + "?sslrootcert=" + own.Cert + "-missing"}, "no such file"},
		{bridge.Endpoint{URL: byName, CAFile: own.Cert}, "x509"},
		{bridge.Endpoint{URL: byName + "?sslmode=verify-ca", CAFile: own.Cert}, ""},
		{bridge.Endpoint{URL: certified.String(), CAFile: own.Cert}, "client certificate"},
		{bridge.Endpoint{URL: certified.String(), CAFile: own.Cert, CertFile: own.Cert, KeyFile: own.Key}, ""},
	} {
		if h := hubAt(t, c.endpoint, ""); c.cause == "" {
			h.deliverAll(numbered(1, 1))
		} else {
			h.expectOutage(numbered(1, 1), c.cause)
		}
	}
}

func TestAMalformedEndpointIsRefusedWithItsKeyAndWithoutItsPassword(t *testing.T) {
	t.Parallel()
	const login = "postgres://u:" + secret
	for e, key := range map[bridge.Endpoint]string{
		{URL: "postgres:" + secret}:                                      "to",
		{URL: login + "@db:port/plant"}:                                  "to",
		{URL: login + "@db/plant?sslmode=sure"}:                          "to",
		{URL: login + "@db/plant?connect_timeout=soon"}:                  "to",
		{URL: login + "%zz@db/plant"}:                                    "to",
		{URL: "postgres://u:a@" + secret + "@db/plant"}:                  "to",
		{URL: "postgres://u:1/" + secret + "@db/plant"}:                  "to",
		{URL: "postgres://u:1/?" + secret + "@db/plant"}:                 "to",
		{URL: "postgres://db?password=a@" + secret}:                      "to",
		{URL: "postgres://db/plant?password=a&" + secret}:                "to",
		{URL: login + "@db/plant?sslmode=prefer", CAFile: "ca.pem"}:      "ca",
		{URL: login + "@db/plant", CertFile: "c.pem"}:                    "key",
		{URL: login + "@db/plant", KeyFile: "k.pem"}:                     "cert",
		{URL: login + "@a:1,[::1]:2/plant?options=-c%20a%3Db&user=u@db"}: "",
		{URL: "postgres:///plant?host=/run/postgresql"}:                  "",
	} {
		_, err := New(Options{Endpoint: e})
		setting, malformed := errors.AsType[*bridge.SettingError](err)
		if key == "" && err != nil || key != "" && (!malformed || setting.Key != key || strings.Contains(err.Error(), secret)) {
			t.Errorf("%+v: %v", e, err)
		}
	}
}

func FuzzAURLKeepsItsMeaningWithAParameterAdded(f *testing.F) {
	f.Add("u:p%40@a:1,[::1]:2/plant?options=-c%20a%3Db+c&sslmode=disable")
	f.Add("db/plant#1?password=a@b&dbname=x&database=y")
	f.Fuzz(func(t *testing.T, rest string) {
		a, err := parseAddress(bridge.Endpoint{URL: "postgres://" + rest})
		if err != nil {
			return
		}
		want, err := parseConfig("postgres://" + rest)
		if err != nil {
			return
		}
		got, err := parseConfig(withParams(a.url, url.Values{"added": {"a b+c"}}))
		must(t, err)
		want.RuntimeParams["added"] = "a b+c"
		if got.Host != want.Host || got.Database != want.Database || got.Password != want.Password || !maps.Equal(got.RuntimeParams, want.RuntimeParams) {
			t.Errorf("%q gives %+v", rest, got)
		}
	})
}
