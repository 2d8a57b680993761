package main

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"os"
	"time"
	"unicode/utf8"
)

// payloads is an endless series made of a file's lines.
//
// The first pass is the file itself. Each later one swaps its digits and its
// letters around in a new way. A pass then compresses as well as the first, and
// a compressor with a long memory finds no earlier pass to copy from.
type payloads struct {
	lines [][]byte
	swaps [1024][256]byte
}

func loadPayloads(path string) (*payloads, error) {
	p := &payloads{}
	if path == "" {
		p.lines = readings(10_000)
	} else if err := p.read(path); err != nil {
		return nil, fmt.Errorf("read payloads: %w", err)
	}
	random := rand.New(rand.NewPCG(1, 1))
	for pass := range p.swaps {
		swap := &p.swaps[pass]
		for b := range swap {
			swap[b] = byte(b)
		}
		if pass > 0 {
			for _, set := range [][]byte{swap['0' : '9'+1], swap['a' : 'z'+1]} {
				random.Shuffle(len(set), func(i, j int) { set[i], set[j] = set[j], set[i] })
			}
		}
	}
	return p, nil
}

func (p *payloads) read(path string) error {
	text, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	if !utf8.Valid(text) {
		return fmt.Errorf("%s is not UTF-8", path)
	}
	for line := range bytes.Lines(bytes.TrimPrefix(text, []byte("\ufeff"))) {
		if line = bytes.TrimSpace(line); len(line) > 0 {
			p.lines = append(p.lines, line)
		}
	}
	if len(p.lines) == 0 {
		return fmt.Errorf("%s has no lines", path)
	}
	return nil
}

// at returns a copy of payload number i.
func (p *payloads) at(i int) []byte {
	line, swap := p.lines[i%len(p.lines)], &p.swaps[i/len(p.lines)%len(p.swaps)]
	out := make([]byte, len(line))
	for j, b := range line {
		out[j] = swap[b]
	}
	return out
}

// line returns payload i with nothing swapped, so that JSON stays JSON.
func (p *payloads) line(i int) []byte { return p.lines[i%len(p.lines)] }

func (p *payloads) meanSize() int {
	total := 0
	for _, line := range p.lines {
		total += len(line)
	}
	return total / len(p.lines)
}

// readings makes up a pump's telemetry, of about 140 bytes a line.
func readings(n int) [][]byte {
	random := rand.New(rand.NewPCG(2, 2))
	at := time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)
	pressure, flow, temperature, energy := 4.2, 310.0, 41.0, 18_000.0
	lines := make([][]byte, n)
	for i := range lines {
		pressure += random.NormFloat64() / 200
		flow += random.NormFloat64() / 2
		temperature += random.NormFloat64() / 50
		energy += flow / 9000
		lines[i] = fmt.Appendf(nil,
			`{"time":%q,"pressure_bar":%.3f,"flow_lpm":%.2f,"bearing_celsius":%.2f,"energy_kwh":%.7f,"running":true}`,
			at.Add(time.Duration(i)*time.Minute).Format(time.RFC3339), pressure, flow, temperature, energy)
	}
	return lines
}
