// Bench measures edgepost beside its peers, and prints Markdown tables with a
// verdict for each target. It needs Linux. See docs/benchmarks.md.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"regexp"
	"syscall"
)

// settings are what the runner and its trials both know.
type settings struct {
	Payloads string
	Scale    float64
	Profiles string
	Binary   string
}

func main() {
	if order := os.Getenv(orderVariable); order != "" {
		runTrial(order)
		return
	}
	var err error
	if config := os.Getenv(serverVariable); config != "" {
		err = runServer(config)
	} else {
		err = run()
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func run() error {
	var r runner
	flag.StringVar(&r.settings.Payloads, "payloads", "", "`file` with one payload a line (default: generated sensor readings)")
	flag.Float64Var(&r.settings.Scale, "scale", 1, "multiplies every count and duration; the targets are set for 1")
	flag.StringVar(&r.settings.Profiles, "cpuprofile", "", "`folder` that gets a profile of the timed part of each case")
	flag.StringVar(&r.settings.Binary, "binary", "", "the edgepost `file` to measure (default: build it)")
	flag.StringVar(&r.released, "released", "", "the edgepost `file` to compare with (default: build commit "+releasedCommit+")")
	flag.StringVar(&r.dir, "dir", os.TempDir(), "`folder` on the disk to measure")
	flag.IntVar(&r.runs, "runs", 3, "runs of each case")
	var only, skip *regexp.Regexp
	flag.Func("only", "run the cases whose ROW/CONTENDER matches this `regexp`", compileInto(&only))
	flag.Func("skip", "leave out the cases that match this `regexp`", compileInto(&skip))
	list := flag.Bool("list", false, "print the cases and run none")
	flag.Parse()
	switch {
	case flag.NArg() > 0:
		return fmt.Errorf("unexpected argument %q: pick cases with -only", flag.Arg(0))
	case !(r.settings.Scale > 0) || r.runs < 1:
		return errors.New("-scale and -runs must be above zero")
	}
	picked := pick(rows(), func(name string) bool {
		return (only == nil || only.MatchString(name)) && (skip == nil || !skip.MatchString(name))
	})
	if len(picked) == 0 {
		return errors.New("-only and -skip leave no case: -list alone names them all")
	}
	if *list {
		for _, row := range picked {
			for _, c := range row.contenders {
				fmt.Println(caseName(row.name, c.name))
			}
		}
		return nil
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	return r.run(ctx, picked)
}

func compileInto(pattern **regexp.Regexp) func(string) error {
	return func(text string) (err error) {
		*pattern, err = regexp.Compile(text)
		return err
	}
}
