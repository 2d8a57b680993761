package daemon

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/edgepost/edgepost/app/internal/settings"
	"github.com/edgepost/edgepost/internal/testkit/testcert"
)

func TestACertificateIsReportedNearItsEndAndNotBeforeItsUsualRenewal(t *testing.T) {
	const day = 24 * time.Hour
	now := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	for _, c := range []struct {
		life, left time.Duration
		want       string
	}{
		{3650 * day, 31 * day, ""},
		{3650 * day, 29 * day, "expires on 2030-01-30 00:00 UTC"},
		{90 * day, 29 * day, ""},
		{90 * day, 14 * day, "expires"},
		{day, 8 * time.Hour, ""},
		{day, 3 * time.Hour, "expires"},
		{day, -time.Hour, "expired on 2029-12-31 23:00 UTC"},
	} {
		got := validity{"api-cert", now.Add(c.left - c.life), now.Add(c.left)}.warning(now)
		if !strings.Contains(got, c.want) || (got == "") != (c.want == "") {
			t.Errorf("with %v left of %v: got %q, want %q", c.left, c.life, got, c.want)
		}
	}
}

func TestAnOldAuthorityInABundleIsNotReported(t *testing.T) {
	old, current := testcert.New(t), testcert.New(t)
	old.Replace(t, time.Now().Add(-time.Hour))
	bundle := slices.Concat(readOrNothing(settings.Path(old.Cert)), readOrNothing(settings.Path(current.Cert)))
	if got := authorityValidity("hub-ca", bundle); len(got) != 1 || got[0].warning(time.Now()) != "" {
		t.Errorf("got %v", got)
	}
}
