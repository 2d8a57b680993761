package pgapply

import (
	"encoding/binary"

	"github.com/jackc/pgx/v5/pgconn"
)

// PostgreSQL's numbers for its types. Values are encoded by hand, since pgx's own
// encoders would add megabytes to the binary.
const (
	OIDBytea       = 17
	OIDBigint      = 20
	OIDText        = 25
	OIDTimestamptz = 1184
	OIDJSONB       = 3802
	oidUUID        = 2950
)

// Binary says that all parameters, or all results, have PostgreSQL's binary form.
var Binary = []int16{1}

// queue adds a statement with binary parameters and results. It has no name, since a
// pooler may give the next transaction another session.
func queue(b *pgconn.Batch, sql string, params ...[]byte) {
	b.ExecParams(sql, params, nil, Binary, Binary)
}

func bigint(n int64) []byte { return binary.BigEndian.AppendUint64(nil, uint64(n)) }

// AppendValue appends a value with its length, as arrays and COPY take it. Nil is NULL.
func AppendValue(b, value []byte) []byte {
	if value == nil {
		return append(b, 0xff, 0xff, 0xff, 0xff)
	}
	return append(binary.BigEndian.AppendUint32(b, uint32(len(value))), value...)
}

// Array returns the binary form of an array of one dimension.
func Array(elementOID uint32, elements [][]byte) []byte {
	const dimensions, mayHoldNull, firstIndex = 1, 1, 1
	var b []byte
	for _, field := range []uint32{dimensions, mayHoldNull, elementOID, uint32(len(elements)), firstIndex} {
		b = binary.BigEndian.AppendUint32(b, field)
	}
	for _, element := range elements {
		b = AppendValue(b, element)
	}
	return b
}
