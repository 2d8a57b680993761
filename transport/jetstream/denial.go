package jetstream

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
)

// deniedError says that the server refused a publish.
type deniedError struct{ subject string }

func (e deniedError) Error() string {
	return fmt.Sprintf("permission denied: the server does not let this user publish to %q", e.subject)
}

func isDenied(err error) bool { return errors.As(err, new(deniedError)) }

var violation = regexp.MustCompile(`(?i)(publish|subscription) to ("(?:[^"\\]|\\.)*")`)

// notice takes the errors that the server sends outside any reply. Their text
// is all that ties them to a call.
func (s *session) notice(_ *nats.Conn, _ *nats.Subscription, err error) {
	if errors.Is(err, nats.ErrMaxSubscriptionsExceeded) {
		s.noticeCrowding()
	}
	parts := violation.FindStringSubmatch(err.Error())
	if parts == nil || !errors.Is(err, nats.ErrPermissionViolation) {
		return
	}
	subject, err := strconv.Unquote(parts[2])
	if err != nil {
		return
	}
	publish := strings.EqualFold(parts[1], "publish")
	if publish && strings.HasPrefix(subject, ackPrefix) {
		subject = ackPrefix + ">"
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if use := s.watched[subject]; use != "" {
		s.link.warnOnce(subject, "permission denied: the server does not let this user "+use, "subject", subject)
	}
	if publish {
		for _, box := range s.mailboxes {
			box.deny(subject)
		}
	} else if subject == s.replyPrefix+">" || s.mailboxes[strings.TrimSuffix(subject, ".>")] != nil {
		s.end(fmt.Errorf("permission denied: the server does not let this user subscribe to %s.>: grant that, or set the inbox prefix", s.inboxPrefix()))
	}
}

// ackPrefix starts the subjects on which a consumer takes acknowledgements.
const ackPrefix = "$JS.ACK."

// watchDenial has the log tell if the subject is denied. It is for what gets no
// answer, and so fails no call.
func (s *session) watchDenial(subject, use string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.watched[subject] = use
}

// warnOnce logs only the first warning with that key in the link's life.
func (l *Link) warnOnce(key, text string, attrs ...any) {
	if _, told := l.warned.LoadOrStore(key, struct{}{}); !told {
		l.opts.Logger.Warn(text, attrs...)
	}
}

var errCrowded = errors.New("the server allows this connection no more subscriptions: raise max_subscriptions to 8 more than the number of readers")

// noticeCrowding fails the calls whose subscription may be the one that was
// refused, which the server does not name.
func (s *session) noticeCrowding() {
	s.link.warnOnce(errCrowded.Error(), "a subscription was refused", "error", errCrowded)
	if s.requests.Load() > 0 && !s.answered.Load() {
		s.end(errCrowded)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, box := range s.mailboxes {
		if !box.used.Load() && time.Since(box.subscribed) < s.quiet() {
			go box.put(letter{deaf: errCrowded})
		}
	}
}
