package web

import (
	"errors"
	"reflect"
	"strings"
	"testing"

	"github.com/edgepost/edgepost/app/internal/api"
	"github.com/edgepost/edgepost/store"
)

// Each decoder starts two short of its limits, which spares the test bodies of megabytes.
func TestAShadowsItemsAndKeysAreCountedApartFromOtherOperations(t *testing.T) {
	t.Parallel()
	for body, want := range map[string]string{
		`{"desire":[{"values":{"a":0}}],"done":["",""],"report":[{"values":{"b":0}}]}`: "",
		`{"desire":[{},{}],"report":[{}]}`:                                             "more than 250000 items",
		`{"desire":[{"values":{"a":0,"b":0}},{"values":{"c":0}}]}`:                     "more than 250000 keys",
	} {
		d := decoder{in: scanner{text: []byte(body)}, operations: api.MaxOperations - 2, shadowItems: api.MaxValues - 2, shadowKeys: api.MaxValues - 2}
		err := d.value(reflect.ValueOf(new(api.Tx)).Elem())
		if want == "" && err != nil || want != "" && (!errors.Is(err, store.ErrTooLarge) || !strings.Contains(err.Error(), want)) {
			t.Errorf("%s gave %v, want %q", body, err, want)
		}
	}
}
