package webhook

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/edgepost/edgepost/internal/wire"
)

// The status alone decides. The body is read for its words, and so that the
// connection can be used again, but only so much of it and for so long.
const (
	maxBody     = 64 << 10
	bodyTimeout = time.Second
	maxExcerpt  = 200
)

// maxWait caps Retry-After, so that one wrong answer cannot stop a route for days.
const maxWait = time.Hour

// answer is what is kept of a response.
type answer struct {
	status int
	// date is zero if the response has none.
	date time.Time
	wait time.Duration
	html bool
	body []byte
	// partial says that the body goes on.
	partial bool
}

func answerOf(resp *http.Response) answer {
	date, _ := http.ParseTime(resp.Header.Get("Date"))
	return answer{
		status: resp.StatusCode, date: date,
		wait: parseRetryAfter(resp.Header.Get("Retry-After"), cmp.Or(date, time.Now())),
		html: strings.HasPrefix(resp.Header.Get("Content-Type"), "text/html"),
	}
}

// parseRetryAfter reads seconds or a date. It returns zero for anything else.
func parseRetryAfter(text string, now time.Time) time.Duration {
	seconds, err := strconv.ParseUint(text, 10, 32)
	if err == nil || errors.Is(err, strconv.ErrRange) {
		return min(time.Duration(seconds)*time.Second, maxWait)
	}
	date, err := http.ParseTime(text)
	if err != nil {
		return 0
	}
	return min(max(date.Sub(now), 0), maxWait)
}

func (a answer) succeeded() bool { return a.status/100 == 2 }

// mayBeAboutTime reports whether the receiver may have refused the request's timestamp,
// and has told its own time. Receivers have no common status for that.
func (a answer) mayBeAboutTime() bool {
	_, outage := outageAdvice(a.status)
	refused := !outage && !a.succeeded() || a.status == http.StatusUnauthorized || a.status == http.StatusForbidden
	return refused && !a.date.IsZero()
}

// outageAdvice reports whether any message would have got this status, and what to do about it.
func outageAdvice(status int) (advice string, outage bool) {
	switch status {
	case http.StatusUnauthorized, http.StatusForbidden:
		return ": check the route's login, headers and secret", true
	case http.StatusProxyAuthRequired, http.StatusNetworkAuthenticationRequired:
		return ": a proxy on the way asks for a login", true
	case http.StatusGone:
		return ": give the route a URL that is in use", true
	case http.StatusRequestTimeout, http.StatusTooManyRequests,
		http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout:
		return "", true
	case 521, 522, 523, 524, 525, 526, 530: // These are Cloudflare's kinds of 502 and 504.
		return ": a proxy on the way cannot reach the receiver", true
	}
	if status/100 == 3 {
		return ": redirects are not followed, so give the route the final URL", true
	}
	return "", false
}

// judge gives an outage no excerpt, since a cause that changed with each answer would be logged each time.
func (a answer) judge(host string, redactor *strings.Replacer) result {
	if a.succeeded() {
		return result{}
	}
	text := strings.TrimSpace(fmt.Sprintf("%s answered %d %s", host, a.status, http.StatusText(a.status)))
	detail, outage := outageAdvice(a.status)
	if outage && a.wait > 0 {
		detail += fmt.Sprintf(" (it asks to wait %ds)", a.wait/time.Second)
	}
	if !outage {
		detail = a.excerpt(redactor)
	}
	return result{err: errors.New(text + detail), outage: outage, wait: a.wait}
}

var markup = regexp.MustCompile(`(?is)<style.*?</style>|<script.*?</script>|<[^>]*>`)

// excerpt returns a colon and the body's first words on one line, or nothing.
func (a answer) excerpt(redactor *strings.Replacer) string {
	text := string(a.body)
	if a.partial { // The redactor would not know the first half of a secret.
		text = text[:max(strings.LastIndexFunc(text, unicode.IsSpace), 0)]
	}
	text = redactor.Replace(text)
	if a.html {
		text = markup.ReplaceAllString(text, " ")
	}
	text = wire.OneLine(strings.TrimSpace(text))
	if len(text) > maxExcerpt {
		text = strings.ToValidUTF8(text[:maxExcerpt], "") + "..."
	}
	if text == "" {
		return ""
	}
	return ": " + text
}
