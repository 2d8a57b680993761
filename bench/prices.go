package main

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"strings"

	"github.com/klauspost/compress/zstd"
)

// priceList is the number of articles in a large shop.
const priceList = 50_000

// values are one half of a shadow.
type values map[string]json.RawMessage

// prices returns the same list for every contender. Its keys are barcodes, which
// come in runs by maker, and each value has a name, a price and a tax rate.
func prices(n int) values {
	random := rand.New(rand.NewPCG(6, 6))
	oneOf := func(words string) string {
		all := strings.Fields(words)
		return all[random.IntN(len(all))]
	}
	list := make(values, n)
	for len(list) < n {
		maker, article := 4_000_000+random.IntN(400_000), random.IntN(9000)
		brand := oneOf("Al Bel Cor Dan El Fa Gran Hol Ka Lin Mar Nor Ol Pri Ro San Ter Val") + oneOf("ba co dor ia ina land mont o ra sen ta vik")
		for left := 1 + random.IntN(60); left > 0 && len(list) < n; left-- {
			article += 1 + random.IntN(30)
			name := fmt.Sprintf("%s %s %s %s g", brand,
				oneOf("classic dark dried fine fresh frozen light mild organic plain roasted salted smoked spicy sweet whole"),
				oneOf("almonds beans biscuits bread butter cheese chocolate coffee crisps flour ham honey jam lentils muesli "+
					"mustard noodles oats olives peas pesto rice salmon sausage soup tea tomatoes tuna waffles yoghurt"),
				oneOf("50 100 125 150 200 250 400 500 750 1000"))
			list[fmt.Sprintf("price/%07d%05d%d", maker, article, random.IntN(10))] =
				fmt.Appendf(nil, `{"name":%q,"cents":%d,"vat":%s}`, name, 29+10*int(40*random.ExpFloat64()), oneOf("7 7 7 19"))
		}
	}
	return list
}

// underZstd returns the size of a set as one JSON object, sorted and compressed.
func (t *trial) underZstd(set values) int {
	text, err := json.Marshal(set)
	t.check(err)
	encoder, err := zstd.NewWriter(nil)
	t.check(err)
	return len(encoder.EncodeAll(text, nil))
}
