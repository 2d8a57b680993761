package webhook

import (
	"cmp"
	"encoding/base64"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"
	"unicode"
)

// login holds the secrets of a batch's requests, as the files had them at its start.
type login struct {
	keys signingKeys
	// authorization is the header's value, if the URL has a user.
	authorization string
	redactor      *strings.Replacer
}

func readLogin(o Options, target *url.URL) (l login, err error) {
	inURL, _ := target.User.Password()
	password, err := o.Endpoint.Password(inURL)
	if err != nil {
		return l, err
	}
	secret := o.Secret
	inFile := target.User == nil && o.Endpoint.PasswordFile != ""
	if inFile {
		secret = password
	}
	if secret != "" || inFile {
		l.keys, err = parseSecrets(secret)
		if err != nil {
			return l, fmt.Errorf("the URL has no user, so %s holds the signing secret: %w", o.Endpoint.PasswordFile, err)
		}
	}
	secrets := []string{target.EscapedPath(), target.Path, target.RawQuery, secret}
	if user := target.User; user != nil {
		encoded := base64.StdEncoding.EncodeToString([]byte(user.Username() + ":" + password))
		l.authorization, secrets = "Basic "+encoded, append(secrets, user.Username(), encoded)
	}
	for _, values := range target.Query() {
		secrets = append(secrets, values...)
	}
	l.redactor = newRedactor(password, slices.AppendSeq(secrets, maps.Values(o.Headers)))
	return l, nil
}

// Shorter text cannot be much of a secret, and hiding it would garble most answers.
const minSecret, minSecretPart = 4, 6

// newRedactor hides the password and the secrets. It also hides their tokens and words,
// since a server may echo only a part, or escape what stands between the words.
func newRedactor(password string, secrets []string) *strings.Replacer {
	var hidden []string
	for _, secret := range append(secrets, password) {
		if len(secret) >= minSecret || secret == password && secret != "" {
			hidden = append(hidden, secret)
		}
		for _, part := range slices.Concat(strings.FieldsFunc(secret, endsToken), strings.FieldsFunc(secret, endsWord)) {
			if len(part) >= minSecretPart {
				hidden = append(hidden, part)
			}
		}
	}
	// A replacer prefers its earlier pairs, so a secret must come before its own parts.
	slices.SortFunc(hidden, func(x, y string) int { return cmp.Compare(len(y), len(x)) })
	var pairs []string
	for _, text := range hidden {
		pairs = append(pairs, text, "(hidden)")
	}
	return strings.NewReplacer(pairs...)
}

func endsToken(r rune) bool { return strings.ContainsRune(" /&=;,", r) }

func endsWord(r rune) bool { return !unicode.IsLetter(r) && !unicode.IsDigit(r) }
