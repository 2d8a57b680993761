package mqtt

import (
	"fmt"
	"strings"

	"github.com/edgepost/edgepost/app/internal/bridge"
	"github.com/edgepost/edgepost/app/internal/mqtt/topics"
	"github.com/edgepost/edgepost/inbox"
)

// A pattern makes a message's topic or its reply topic.
type pattern struct {
	setting  string
	template bridge.Template
	// escapes is for desired values, whose keys are any text and must all get through.
	escapes bool
}

func parsePattern(setting, text string) (pattern, error) {
	template, err := bridge.ParseTemplate(text, "subject", "sender", "key")
	if err != nil {
		return pattern{}, bridge.Malformed(setting, "%w", err)
	}
	if err := topics.Check(template.Fill(func(string) string { return "x" })); err != nil {
		return pattern{}, bridge.Malformed(setting, "%.100q %w", text, err)
	}
	return pattern{setting: setting, template: template}, nil
}

// fixed reports whether all messages have the same topic.
func (p pattern) fixed() bool { return len(p.template) == 1 }

// fill refuses a value that does not fit, since an escaped one would name another
// device's topic or nobody's. Only the setting's own text may start a topic with $.
func (p pattern) fill(m *inbox.Message) (string, error) {
	if p.escapes {
		return p.fillEscaped(m), nil
	}
	var unfit error
	topic := p.template.Fill(func(name string) string {
		value := bridge.ValueOf(m, name)
		switch {
		case name == "subject":
			return topics.FromSubject(value)
		case value == "":
			unfit = fmt.Errorf("the %s needs a %s, and the message has none", p.setting, name)
		case strings.Contains(value, "/"):
			unfit = fmt.Errorf("the %s %.100q holds a slash, which would add a level to the %s", name, value, p.setting)
		}
		return value
	})
	switch err := topics.Check(topic); {
	case unfit != nil:
		return "", unfit
	case err != nil:
		return "", fmt.Errorf("the %s %.100q %w", p.setting, topic, err)
	case topic[0] == '$' && p.template[0] == "":
		return "", fmt.Errorf("the %s %.100q starts with $, as only the broker's own do", p.setting, topic)
	}
	return topic, nil
}

// fillEscaped percent-encodes what a topic cannot hold. A slash in a key adds a level.
func (p pattern) fillEscaped(m *inbox.Message) string {
	topic := p.template.Fill(func(name string) string {
		if name == "subject" {
			return topics.Escape(topics.FromSubject(m.Subject))
		}
		return topics.Escape(bridge.ValueOf(m, name))
	})
	if rest, reserved := strings.CutPrefix(topic, "$"); reserved && p.template[0] == "" {
		return "%24" + rest
	}
	return topic
}
