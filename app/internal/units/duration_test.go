package units

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"
)

func TestDurationsAreReadWithDaysAndNeverGuessed(t *testing.T) {
	t.Parallel()
	for text, want := range map[string]time.Duration{"0": 0, "90s": 90 * time.Second, "7d": 168 * time.Hour, "1.5d": 36 * time.Hour, "1d2h": 26 * time.Hour} {
		var d GoDuration
		if err := d.UnmarshalText([]byte(text)); err != nil || time.Duration(d) != want {
			t.Errorf("%q gave %v, %v", text, time.Duration(d), err)
		}
	}
	for _, text := range []string{"", "30", "d", "-1s", "-1d", "1d-1h", "1m1d", "1d1d", "1day", "200000d", "100000d2000000h"} {
		var d GoDuration
		if d.UnmarshalText([]byte(text)) == nil {
			t.Errorf("%q gave %v", text, time.Duration(d))
		}
	}
}

func FuzzAGoDurationIsWhatGoReadsAndWrites(f *testing.F) {
	for _, text := range []string{"0", "-0s", "30s1m", ".5s", "1.s", "+1s", "1h1h", "0.1ns", "1µs", "0.7999999999999999s", "2562047h47m16.854775807s", "1 s", "1w"} {
		f.Add(uint16(1), text)
	}
	f.Fuzz(func(t *testing.T, days uint16, text string) {
		if text == "" || strings.Contains(text, "d") {
			return
		}
		rest, err := time.ParseDuration(text)
		for prefix, front := range map[string]time.Duration{"": 0, fmt.Sprint(days, "d"): time.Duration(days) * day} {
			var got GoDuration
			want := front + rest
			valid := err == nil && rest >= 0 && want >= 0
			if err := got.UnmarshalText([]byte(prefix + text)); (err == nil) != valid || valid && time.Duration(got) != want {
				t.Errorf("%q is %v (%v), and Go makes it %v", prefix+text, time.Duration(got), err, want)
			}
			if written, err := json.Marshal(got); err != nil || string(written) != `"`+time.Duration(got).String()+`"` {
				t.Errorf("%v is written as %s (%v)", time.Duration(got), written, err)
			}
		}
	})
}
