package api

import "time"

// Refused answers GET /v1/fleet/refused.
type Refused struct {
	Names []Refusal `json:"names"`
}

// Refusal is a name whose logins a hub refuses.
type Refusal struct {
	// Name is in quotes, with escapes, if no node could have it.
	Name   string        `json:"name"`
	Reason RefusalReason `json:"reason"`
	Count  uint64        `json:"count"`
	Last   time.Time     `json:"last"`
}

// RefusalReason says why a login is refused.
type RefusalReason string

// The reasons.
const (
	NotEnrolled RefusalReason = "not_enrolled"
	OtherLogin  RefusalReason = "outdated_login"
)

// Explain words the reason for an operator.
func (r RefusalReason) Explain() string {
	switch r {
	case NotEnrolled:
		return "not enrolled"
	case OtherLogin:
		return "an outdated join file or a wrong password"
	}
	return string(r)
}
