package daemon

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/edgepost/edgepost/app/internal/settings"
)

// A certificate is reported in the last sixth of its life, and for at most
// expiryNotice. Tools that renew by themselves do so with a third left.
const (
	expiryNotice = 30 * 24 * time.Hour
	noticeShare  = 6
)

// validity is the span in which a certificate holds.
type validity struct {
	// setting names where it came from, such as "api-cert".
	setting     string
	from, until time.Time
}

// warning is empty while the end is far off.
func (v validity) warning(now time.Time) string {
	const remedy = "renew it, and send the process SIGHUP"
	date := v.until.UTC().Format("2006-01-02 15:04 UTC")
	switch left := v.until.Sub(now); {
	case left < 0:
		return fmt.Sprintf("The certificate of %s expired on %s, by this machine's clock: %s", v.setting, date, remedy)
	case left < min(expiryNotice, v.until.Sub(v.from)/noticeShare):
		return fmt.Sprintf("The certificate of %s expires on %s: %s", v.setting, date, remedy)
	}
	return ""
}

// chainValidity is that of the first certificate in a file, which is the one
// that the process presents.
func chainValidity(setting string, path settings.Path) []validity {
	all := validities(setting, readOrNothing(path))
	return all[:min(len(all), 1)]
}

// authorityValidity is that of the authority that lasts longest, since a bundle
// often keeps old ones.
func authorityValidity(setting string, text []byte) []validity {
	all := validities(setting, text)
	slices.SortFunc(all, func(a, b validity) int { return b.until.Compare(a.until) })
	return all[:min(len(all), 1)]
}

// firstToExpire looks among the certificates that configs present. Any of them
// may be nil.
func firstToExpire(setting string, configs []*tls.Config) []validity {
	var all []validity
	for _, config := range configs {
		if config != nil && len(config.Certificates) > 0 && config.Certificates[0].Leaf != nil {
			leaf := config.Certificates[0].Leaf
			all = append(all, validity{setting, leaf.NotBefore, leaf.NotAfter})
		}
	}
	slices.SortFunc(all, func(a, b validity) int { return a.until.Compare(b.until) })
	return all[:min(len(all), 1)]
}

// readOrNothing leaves a file that cannot be read to the part that needs it.
func readOrNothing(path settings.Path) []byte {
	text, _ := os.ReadFile(string(path))
	return text
}

func validities(setting string, text []byte) (all []validity) {
	for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
		if c, err := x509.ParseCertificate(block.Bytes); err == nil {
			all = append(all, validity{setting, c.NotBefore, c.NotAfter})
		}
	}
	return all
}
