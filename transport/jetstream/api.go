package jetstream

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/nats-io/nats.go"
)

// The server's error codes that the link acts on.
const (
	codeAccountFull      = 10002
	codeBadRequest       = 10003
	codeNoConsumer       = 10014
	codeUnknownField     = 10025
	codeMaxConsumers     = 10026
	codeMaxStreams       = 10027
	codeNoMemory         = 10028
	codeNoMessage        = 10037
	codeNoStorage        = 10047
	codeBadStream        = 10052
	codeMessageTooLarge  = 10054
	codeStreamExists     = 10058
	codeNoStream         = 10059
	codeWrongLast        = 10071
	codeStoreFailed      = 10077
	codeHeadersTooLarge  = 10097
	codeSizeRequired     = 10113
	codeNoTier           = 10120
	codeStreamTooLarge   = 10122
	codeWrongLastPending = 10164
	codeTooManyBatches   = 10211
)

// The statuses of replies that the server makes up itself.
const (
	statusHeartbeat    = "100"
	statusNotFound     = "404"
	statusExpired      = "408"
	statusNoResponders = "503"
)

// apiError is a refusal by JetStream.
type apiError struct {
	Code        int    `json:"err_code"`
	Description string `json:"description"`
}

func (e *apiError) Error() string { return fmt.Sprintf("%s (NATS error %d)", e.Description, e.Code) }

// code returns the server's code for err, or 0.
func code(err error) int {
	if refusal, ok := errors.AsType[*apiError](err); ok {
		return refusal.Code
	}
	return 0
}

func (s *session) apiSubject(op string) string {
	if s.opts.Domain == "" {
		return "$JS.API." + op
	}
	return "$JS." + s.opts.Domain + ".API." + op
}

// api calls JetStream. The request and the response are JSON, or nil.
//
// The client of nats.go is not used for this: it would sit out a timeout
// where a request is denied, and give up on one that a slow link holds up.
func (s *session) api(ctx context.Context, op string, request, response any) error {
	m := &nats.Msg{Subject: s.apiSubject(op)}
	if request != nil {
		var err error
		if m.Data, err = json.Marshal(request); err != nil {
			return err
		}
	}
	reply, err := s.request(ctx, m)
	if errors.Is(err, nats.ErrNoResponders) {
		return fmt.Errorf("nothing answers on %s: check that JetStream is on for this account, and the domain", m.Subject)
	}
	if err != nil {
		return err
	}
	var outcome struct{ Error *apiError }
	if err := json.Unmarshal(reply.Data, &outcome); err != nil {
		return fmt.Errorf("the answer on %s is not JetStream's: %w", m.Subject, err)
	}
	if outcome.Error != nil {
		return outcome.Error
	}
	if response == nil {
		return nil
	}
	return json.Unmarshal(reply.Data, response)
}
