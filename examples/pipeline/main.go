// Command pipeline gzips a file of any size on every core, in a fixed memory budget.
//
//	pipeline [-budget 16MiB] [-workers N] IN OUT.gz
//
// Ctrl-C stops it cleanly, and leaves no partial output.
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"runtime"
	"strings"
	"syscall"

	"github.com/dustin/go-humanize"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second Ctrl-C kills
	bar := io.Discard
	if info, err := os.Stderr.Stat(); err == nil && info.Mode()&os.ModeCharDevice != 0 { // a terminal
		bar = os.Stderr
	}
	if err := run(ctx, os.Args[1:], bar); err != nil {
		fmt.Fprintln(os.Stderr, "pipeline:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, args []string, bar io.Writer) error {
	flags := flag.NewFlagSet("pipeline", flag.ExitOnError)
	budgetText := flags.String("budget", "16MiB", "the memory for buffers")
	workers := flags.Int("workers", runtime.GOMAXPROCS(0), "how many chunks to compress at once")
	_ = flags.Parse(args) // it exits on an error
	budget, err := humanize.ParseBytes(*budgetText)
	switch {
	case flags.NArg() != 2:
		return errors.New("usage: pipeline [-budget 16MiB] [-workers N] IN OUT.gz")
	case err != nil || strings.Contains(*budgetText, ",") || budget < bufferSize || budget > 1<<50:
		return fmt.Errorf("-budget is %q; write a size such as 16MiB, of at least %s", *budgetText, humanize.IBytes(bufferSize))
	case *workers < 1:
		return fmt.Errorf("-workers is %d, and must be at least 1", *workers)
	}

	in, err := os.Open(flags.Arg(0))
	if err != nil {
		return err
	}
	defer in.Close()
	info, err := in.Stat()
	if err != nil {
		return err
	}
	defer context.AfterFunc(ctx, func() { _ = in.Close() })() // ends a read of an idle pipe
	name := flags.Arg(1)
	if _, err := os.Lstat(name); err == nil {
		return fmt.Errorf("%s: %w", name, os.ErrExist)
	}
	// Any number of whole members is a valid gzip file, so one that was cut short must not have the name.
	out, err := os.OpenFile(name+".partial", os.O_WRONLY|os.O_CREATE|os.O_EXCL, info.Mode().Perm())
	if err != nil {
		return err
	}
	progress := progressBar{out: bar, total: info.Size(), shown: -1}
	err = compress(ctx, out, in, int64(budget), *workers, progress.advance)
	fmt.Fprintln(bar)
	err = cmp.Or(ctx.Err(), err, out.Close())
	if err == nil {
		err = os.Rename(out.Name(), name)
	}
	if err != nil {
		return errors.Join(fmt.Errorf("%s was not written: %w", name, err), os.Remove(out.Name()))
	}
	return nil
}

type progressBar struct {
	out                io.Writer
	total, done, shown int64
}

func (b *progressBar) advance(bytes int) {
	const width = 40
	b.done += int64(bytes)
	if percent := 100 * b.done / max(b.total, b.done, 1); percent != b.shown {
		b.shown = percent
		fmt.Fprintf(b.out, "\r[%-*s] %3d%%", width, strings.Repeat("#", int(percent*width/100)), percent)
	}
}
