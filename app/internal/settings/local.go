package settings

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/edgepost/edgepost/internal/subject"
	"github.com/edgepost/edgepost/outbox"
)

// checkLocalLanes refuses what sends messages into a local lane, if that would refuse them all.
func (s *Settings) checkLocalLanes() error {
	for _, l := range s.Lanes {
		if l.Local && !s.takenLocally(">") {
			return l.Origins.Blame("local", fmt.Errorf("nothing takes the messages of lane %s: add a [[route]] with local = true", l.Name))
		}
		for _, filter := range l.Subjects {
			if err := s.checkTaken(l.Name, filter, filter); err != nil {
				return l.Origins.Blame("subjects", err)
			}
		}
	}
	for _, source := range s.Sources {
		if err := s.checkTaken(source.Lane, filterOf(source.Subject), source.Subject); err != nil {
			return source.Origins.Blame("subject", err)
		}
	}
	for _, r := range s.Routes {
		if err := s.checkTaken("", r.DeadLetterSubject, r.DeadLetterSubject); err != nil && r.DeadLetterSubject != "" {
			return r.Origins.Blame("dead-letter-subject", err)
		}
	}
	return nil
}

func (s *Settings) takenLocally(filter string) bool {
	return slices.ContainsFunc(s.Routes, func(r Route) bool { return r.Local && subject.Overlaps([]string{r.Subject}, filter) })
}

// checkTaken fails if all that matches filter goes into a local lane, and none of it to a
// route. With an empty lane, each subject picks its own. Text is what the user wrote.
func (s *Settings) checkTaken(lane, filter, text string) error {
	for _, l := range s.Lanes {
		switch {
		case lane != "":
		case !l.Local && subject.Overlaps(l.Subjects, filter):
			return nil
		case subject.MatchAny(l.Subjects, filter):
			lane = l.Name
		}
	}
	lane = cmp.Or(lane, outbox.DefaultLane)
	local := slices.ContainsFunc(s.Lanes, func(l Lane) bool { return l.Name == lane && l.Local })
	return unless(!local || s.takenLocally(filter), "lane %s is local, and no [[route]] with local = true takes %q", lane, text)
}
