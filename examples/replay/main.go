// Command replay runs an allocation trace through a device actor, and reports the memory and time that it took.
//
//	replay [flags] [FILE]
//
// FILE is an RMM log, a table of lifetimes or a PyTorch memory snapshot, plain or gzipped. Without one it
// replays a BERT inference server.
package main

import (
	"bytes"
	_ "embed"
	"errors"
	"flag"
	"fmt"
	"io"
	"math"
	"os"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/allot/allot/core"
	"github.com/allot/allot/devices"
	"github.com/allot/allot/devices/cuda"
)

//go:embed bert-serve.csv.gz
var builtIn []byte

// More than any trace needs.
const simCapacity = 1 << 50

type config struct {
	file, device, plot string
	limit              int64
	ahead, card        int
	content            []byte // of a trace that is not read from its file
	minLimit, verify   bool
}

func main() {
	if err := run(os.Args[1:], os.Stdout); err != nil {
		fmt.Fprintln(os.Stderr, "replay:", err)
		os.Exit(1)
	}
}

func parse(args []string, out io.Writer) (config, error) {
	c := config{limit: math.MaxInt64}
	flags := flag.NewFlagSet("replay", flag.ContinueOnError)
	flags.SetOutput(io.Discard)
	flags.StringVar(&c.device, "device", "host", "host, sim (a simulated GPU) or cuda (the first card)")
	flags.StringVar(&c.plot, "plot", "", "draw live and reserved bytes over time in this SVG `file`")
	flags.BoolVar(&c.minLimit, "min-limit", false, "search for the smallest limit under which the trace completes")
	flags.IntVar(&c.card, "card", -1, "which card of a PyTorch snapshot to replay; by default the one with the most events")
	flags.IntVar(&c.ahead, "ahead", 0, "on sim, keep this many kernels queued, each using a buffer just before its free")
	flags.BoolVar(&c.verify, "verify", false, "stamp both ends of each buffer, and check them at its free")
	flags.Func("limit", "the memory budget, a `size` such as 2GiB (default: the device's capacity)", func(text string) error {
		limit, err := humanize.ParseBytes(text)
		if err != nil || limit > math.MaxInt64 || strings.Contains(text, ",") {
			return errors.New("write a size such as 2GiB or 1.5GB, with no comma")
		}
		c.limit = int64(limit)
		return nil
	})
	err := flags.Parse(args)
	if err == nil && flags.NArg() > 0 {
		c.file = flags.Arg(0)
		err = flags.Parse(flags.Args()[1:]) // flags may follow the file too
	}
	if errors.Is(err, flag.ErrHelp) {
		fmt.Fprintln(out, "usage: replay [flags] [FILE]")
		flags.SetOutput(out)
		flags.PrintDefaults()
	} else if err == nil && flags.NArg() > 0 {
		err = fmt.Errorf("one file at a time, not also %q", flags.Arg(0))
	}
	if err == nil && c.ahead != 0 {
		err = c.checkAhead(flags)
	}
	return c, err
}

// checkAhead makes sim the default device.
func (c *config) checkAhead(flags *flag.FlagSet) error {
	device := "sim"
	flags.Visit(func(f *flag.Flag) {
		if f.Name == "device" {
			device = c.device
		}
	})
	c.device = device
	switch {
	case c.ahead < 0 || c.ahead > 1_000_000:
		return fmt.Errorf("-ahead is %d; it must be from 0 to a million", c.ahead)
	case device != "sim":
		return errors.New("-ahead needs -device sim, whose kernels can be held back")
	case c.verify:
		return errors.New("-verify would wait for the kernels that -ahead holds back; use one of them")
	}
	return nil
}

func (c config) openTrace() (io.ReadCloser, error) {
	if c.content != nil {
		return io.NopCloser(bytes.NewReader(c.content)), nil
	}
	return os.Open(c.file)
}

func (c config) traceName() string {
	if c.file == "" {
		return "bert-serve (built in)"
	}
	return c.file
}

func (c config) openDevice() (devices.Device, error) {
	switch c.device {
	case "host":
		return devices.Host(), nil
	case "sim":
		return devices.Sim(simCapacity), nil
	case "cuda":
		return cuda.Open(0)
	}
	return nil, fmt.Errorf("-device is %q; it must be host, sim or cuda", c.device)
}

func run(args []string, out io.Writer) error {
	c, err := parse(args, out)
	if errors.Is(err, flag.ErrHelp) {
		return nil
	} else if err != nil {
		return err
	}
	if trace, err := os.Stat(c.file); err == nil {
		if plot, err := os.Stat(c.plot); err == nil && os.SameFile(trace, plot) {
			return errors.New("-plot would overwrite the trace")
		}
	}
	if c.file == "" {
		c.content = builtIn
	} else if info, err := os.Stat(c.file); err == nil && c.minLimit && !info.Mode().IsRegular() { // a pipe can be read only once
		c.content, err = os.ReadFile(c.file)
		if err != nil {
			return err
		}
	}
	r, err := replay(c)
	if err != nil {
		return err
	}
	if c.minLimit {
		if r, err = tighten(c, r); err != nil {
			return err
		}
	}
	r.print(out, c)
	if c.plot == "" {
		return nil
	}
	return os.WriteFile(c.plot, r.plot.svg(c.traceName()), 0o644)
}

// tighten bisects between a limit that cannot do and one that did, down to a page.
func tighten(c config, best result) (result, error) {
	page := best.page
	fails, works := (best.peakLive-1)/page, (best.stats.PeakReserved+page-1)/page
	try := func(pages int64) (bool, error) {
		c.limit = pages * page
		r, err := replay(c)
		if err == nil {
			best = r
		} else if errors.Is(err, core.ErrOutOfMemory) || errors.Is(err, core.ErrTooLarge) {
			return false, nil
		}
		return true, err
	}
	for works-fails > 1 {
		middle := (fails + works) / 2
		if completed, err := try(middle); err != nil {
			return best, err
		} else if completed {
			works = middle
		} else {
			fails = middle
		}
	}
	if best.stats.Limit != works*page {
		_, err := try(max(works, 1))
		return best, err
	}
	return best, nil
}
