package bufferio_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/actors/bufferio"
	"github.com/allot/allot/actors/leaktest"
	"github.com/allot/allot/core"
	"github.com/allot/allot/devices"
	_ "github.com/allot/allot/internal/testdata/seeded"
	. "github.com/allot/allot/internal/testdata/testkit"
)

func TestReadersAndSpoolsPassIotest(t *testing.T) {
	OnEachSpawned(t, 8*MiB, func(t *testing.T, dev *actors.Device) {
		for _, size := range []int{0, 1, 300} {
			data, b := Pattern(1, size), Alloc(t, dev, size)
			Write(t, b, data)
			r := Must(bufferio.NewReader(b)).In(t)
			Free(t, b)
			spool := bufferio.NewSpool(Background, dev)
			require.EqualValues(t, size, Must(spool.ReadFrom(iotest.DataErrReader(iotest.HalfReader(bytes.NewReader(data))))).In(t))
			Must(spool.Seek(0, io.SeekStart)).In(t)
			for _, each := range []io.ReadCloser{r, Must(spool.NewReader()).In(t), spool} {
				require.NoError(t, iotest.TestReader(each, data))
				require.NoError(t, errors.Join(each.Close(), each.Close()))
				require.ErrorIs(t, ErrorOf(each.Read(make([]byte, 1))), fs.ErrClosed)
			}
		}
	})
}

type file interface {
	io.ReadWriteSeeker
	io.ReaderAt
	io.ReaderFrom
	io.WriterTo
}

func TestASpoolBehavesAsAFile(t *testing.T) {
	local, path := leaktest.Device(t, devices.Host(), actors.WithChecks(nil)), filepath.Join(t.TempDir(), "twin")
	devs, noise := []*actors.Device{local, leaktest.Device(t, devices.Sim(GiB))}, Pattern(1, 200*KiB)
	small, disk := Claim(t, local, 100*KiB), newDisk(t, GiB)
	devs = append(devs, small)
	rapid.Check(t, func(r *rapid.T) {
		dev := devs[rapid.IntRange(0, 2).Draw(r, "device")]
		spool, twin := bufferio.NewSpool(Background, dev), Must(os.Create(path)).In(t)
		if dev == small {
			spool.SpillTo(disk)
		}
		defer spool.Close()
		defer twin.Close()
		anySize := rapid.OneOf(rapid.IntRange(0, 100), rapid.IntRange(0, 100*KiB), rapid.Just(64*KiB))
		anyBytes := func(r *rapid.T) []byte { return noise[anySize.Draw(r, "from"):][:anySize.Draw(r, "size")] }
		both := func(r *rapid.T, do func(file) (int64, []byte, error)) {
			n, got, err := do(spool)
			wantN, want, wantErr := do(twin)
			require.Equal(r, []any{wantN, wantErr == nil, errors.Is(wantErr, io.EOF)}, []any{n, err == nil, errors.Is(err, io.EOF)}, err)
			require.True(r, bytes.Equal(want, got))
		}
		snapshots := map[*bufferio.Reader][]byte{}
		r.Repeat(map[string]func(*rapid.T){
			"write": func(r *rapid.T) {
				p := anyBytes(r)
				both(r, func(f file) (int64, []byte, error) { n, err := f.Write(p); return int64(n), nil, err })
			},
			"read from": func(r *rapid.T) {
				p := anyBytes(r)
				both(r, func(f file) (int64, []byte, error) { n, err := f.ReadFrom(bytes.NewReader(p)); return n, nil, err })
			},
			"read": func(r *rapid.T) {
				p := anyBytes(r)
				both(r, func(f file) (int64, []byte, error) { p := bytes.Clone(p); n, err := f.Read(p); return int64(n), p, err })
			},
			"read at": func(r *rapid.T) {
				p, at := anyBytes(r), int64(anySize.Draw(r, "at")-1)
				both(r, func(f file) (int64, []byte, error) {
					p := bytes.Clone(p)
					n, err := f.ReadAt(p, at)
					return int64(n), p, err
				})
			},
			"write to": func(r *rapid.T) {
				both(r, func(f file) (int64, []byte, error) {
					var w bytes.Buffer
					n, err := f.WriteTo(&w)
					return n, w.Bytes(), err
				})
			},
			"seek": func(r *rapid.T) {
				offset, whence := int64(anySize.Draw(r, "on")-anySize.Draw(r, "back")), rapid.IntRange(0, 2).Draw(r, "whence")
				both(r, func(f file) (int64, []byte, error) { n, err := f.Seek(offset, whence); return n, nil, err })
			},
			"snapshot": func(*rapid.T) { snapshots[Must(spool.NewReader()).In(t)] = Must(os.ReadFile(path)).In(t) },
			"": func(r *rapid.T) {
				require.Equal(r, Must(twin.Stat()).In(t).Size(), spool.Size())
				require.True(r, len(snapshots) > 0 || Stats(t, dev).Allocated+Stats(t, disk).Allocated <= spool.Size()*5/4+64*KiB)
			},
		})
		require.NoError(r, spool.Close())
		for reader, want := range snapshots {
			require.True(r, bytes.Equal(want, Must(io.ReadAll(reader)).In(t)))
			require.NoError(r, reader.Close())
		}
	})
}

func TestASpoolFillsItsBudgetToTheLastByte(t *testing.T) {
	size := int64(3*MiB + os.Getpagesize()) // a limit is rounded down to whole pages
	dev := leaktest.Device(t, devices.Host(), actors.WithLimit(size))
	claim := Claim(t, dev, size)
	other := Alloc(t, claim, 1000)
	for _, in := range []*actors.Device{claim, dev} {
		room := size - Stats(t, in).Allocated
		spool := bufferio.NewSpool(Background, in)
		if in == claim {
			room -= 24 // the other buffer is rounded up
			require.NoError(t, claim.SetLimit(Background, size-24))
		}
		require.EqualValues(t, room, Must(spool.ReadFrom(bytes.NewReader(make([]byte, room)))).In(t))
		require.ErrorIs(t, ErrorOf(spool.Write([]byte{1})), core.ErrTooLarge)
		require.NoError(t, spool.Close())
		_ = other.Free() // only the first time
	}
}

type ioFunc func([]byte) (int, error)

func (f ioFunc) Read(p []byte) (int, error)  { return f(p) }
func (f ioFunc) Write(p []byte) (int, error) { return f(p) }

func TestHostBytesMoveWithNoCopyAndOutliveACloseMeanwhile(t *testing.T) {
	dev := leaktest.Device(t, devices.Host())
	spool := bufferio.NewSpool(Background, dev)
	var filled []byte
	Must(spool.ReadFrom(ioFunc(func(p []byte) (int, error) {
		filled = p
		return copy(p, "hello"), io.EOF
	}))).In(t)
	r := Must(spool.NewReader()).In(t)
	require.NoError(t, spool.Close())
	_, err := r.WriteTo(ioFunc(func(p []byte) (int, error) {
		require.Same(t, &filled[0], &p[0])
		require.NoError(t, r.Close())
		require.Equal(t, "hello", string(p), "the checks would have poisoned it")
		return len(p), nil
	}))
	require.ErrorIs(t, err, core.ErrClosed)
}

func TestReadFromAfterAWriteShowsNoBytesFromOutsideTheClaim(t *testing.T) {
	const secret = 0xee
	dev := PlainDevice(t, devices.Host(), actors.WithLimit(MiB)) // the checks would overwrite the secret at its Free
	for _, written := range []int{1, 64 * KiB, 64*KiB + 1} {     // within a segment, to its end, and into the next
		outside := Alloc(t, dev, MiB)
		Write(t, outside, bytes.Repeat([]byte{secret}, MiB))
		Free(t, outside)

		claim := Claim(t, dev, MiB)
		spool := bufferio.NewSpool(Background, claim)
		Must(spool.Write(make([]byte, written))).In(t)
		seen := 0
		peek := ioFunc(func(p []byte) (int, error) {
			seen += bytes.Count(p[:cap(p)], []byte{secret})
			return len(p), nil
		})
		Must(spool.ReadFrom(io.LimitReader(peek, 200*KiB))).In(t)
		require.NoError(t, errors.Join(spool.Close(), claim.Close(Background)))
		require.Zero(t, seen, "after a Write of %d bytes", written)
	}
}

func TestCloseEndsAWriteThatWaits(t *testing.T) {
	OnFakeClock(t, 2*MiB, func(t *testing.T, dev *actors.Device) {
		defer Free(t, Alloc(t, dev, 2*MiB))
		spool := bufferio.NewSpool(Background, dev)
		require.Zero(t, Must(spool.ReadFrom(strings.NewReader(""))).In(t))
		written := Async(func() error { return ErrorOf(spool.Write([]byte{1})) })
		Pass(time.Second)
		require.NoError(t, spool.Close())
		require.ErrorIs(t, <-written, fs.ErrClosed)
	})
}

func TestASpoolStopsAtWhatItsBudgetCanHaveNow(t *testing.T) {
	OnFakeClock(t, 16*MiB, func(t *testing.T, dev *actors.Device) {
		Share(t, dev, "", 8*MiB, 0)
		lowered := Share(t, dev, "", 0, 0)
		require.NoError(t, lowered.SetLimit(Background, 4*MiB))
		for budget, want := range map[*actors.Device]int{dev: 8 * MiB, lowered: 4 * MiB} {
			spool := bufferio.NewSpool(Background, budget)
			n, err := spool.Write(make([]byte, 9*MiB))
			require.ErrorIs(t, err, core.ErrTooLarge)
			require.Equal(t, want, n)
			require.NoError(t, spool.Close())
		}
	})
}

func TestNoCountIsTrusted(t *testing.T) {
	OnEach(t, []DeviceMaker{OnHost, OnSim}, func(t *testing.T, d devices.Device) {
		dev := leaktest.Device(t, d)
		for _, wrong := range []struct {
			call             ioFunc
			reading, writing error
		}{
			{func([]byte) (int, error) { return -1, nil }, core.ErrInvalid, core.ErrInvalid},
			{func([]byte) (int, error) { return -1, io.EOF }, core.ErrInvalid, core.ErrInvalid},
			{func(p []byte) (int, error) { return len(p) + 1, nil }, core.ErrInvalid, core.ErrInvalid},
			{func(p []byte) (int, error) { return len(p) + 1, io.EOF }, core.ErrInvalid, core.ErrInvalid},
			{func([]byte) (int, error) { return 0, nil }, io.ErrNoProgress, io.ErrShortWrite},
		} {
			spool := bufferio.NewSpool(Background, dev)
			Must(io.WriteString(spool, "hello")).In(t)
			for _, offset := range []int64{2, 5, 9} { // over old bytes, at the end, and past it
				Must(spool.Seek(offset, io.SeekStart)).In(t)
				n, err := spool.ReadFrom(wrong.call)
				require.ErrorIs(t, err, wrong.reading)
				require.Zero(t, n)
				require.EqualValues(t, 5, spool.Size())
			}
			Must(spool.Seek(0, io.SeekStart)).In(t)
			for _, each := range []readable{Must(spool.NewReader()).In(t), spool} {
				n, err := each.WriteTo(wrong.call)
				require.ErrorIs(t, err, wrong.writing)
				require.Zero(t, n)
				require.Equal(t, "hello", string(Must(io.ReadAll(each)).In(t)))
				require.NoError(t, each.Close())
			}
		}
	})
}

func TestEmptyReadsBetweenBytesAreNoError(t *testing.T) {
	spool := bufferio.NewSpool(Background, leaktest.Device(t, devices.Host()))
	defer spool.Close()
	calls := 0
	hesitant := ioFunc(func([]byte) (int, error) {
		calls++
		return calls % 50 / 49, nil // one byte in 50 calls
	})
	require.EqualValues(t, 10, Must(spool.ReadFrom(io.LimitReader(hesitant, 10))).In(t))
}

type readable interface {
	io.ReadSeekCloser
	io.ReaderAt
	io.WriterTo
	Size() int64
}

func TestZeroValuesAndNilArgumentsAreInvalid(t *testing.T) {
	dev, p := leaktest.Device(t, devices.Host()), make([]byte, 1)
	var noContext context.Context
	good := bufferio.NewSpool(Background, dev)
	defer good.Close()
	errs := []error{ErrorOf(good.ReadFrom(nil)), ErrorOf(good.WriteTo(nil)), ErrorOf(bufferio.NewReader(actors.Buffer{}))}
	zeros := []readable{new(bufferio.Reader), (*bufferio.Reader)(nil)}
	for _, s := range []*bufferio.Spool{
		nil, {}, bufferio.NewSpool(Background, nil), bufferio.NewSpool(Background, new(actors.Device)), bufferio.NewSpool(noContext, dev),
	} {
		errs = append(errs, ErrorOf(s.Write(p)), ErrorOf(s.ReadFrom(strings.NewReader(""))), ErrorOf(s.NewReader()))
		zeros = append(zeros, s)
	}
	for _, z := range zeros {
		errs = append(errs, ErrorOf(z.Read(p)), ErrorOf(z.ReadAt(p, 0)), ErrorOf(z.Seek(0, io.SeekEnd)), ErrorOf(z.WriteTo(io.Discard)))
		require.Zero(t, z.Size())
		require.NoError(t, z.Close())
	}
	for i, err := range errs {
		require.ErrorIs(t, err, core.ErrInvalid, "call %d", i)
	}
}
