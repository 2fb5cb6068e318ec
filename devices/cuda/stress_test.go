package cuda_test

import (
	"errors"
	"math/rand/v2"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/core"
	"github.com/allot/allot/devices/cuda"
	"github.com/allot/allot/internal/testdata/cudatest"
	. "github.com/allot/allot/internal/testdata/testkit"
)

// runJob sends a pattern through two buffers of a claim, on two streams, and closes everything while work is still queued.
func runJob(dev, pinned *actors.Device, random *rand.Rand) (err error) {
	size := 1 + random.IntN(3*MiB)
	claim, err := dev.Claim(int64(2*size + 1024))
	if err != nil {
		return err
	}
	var buffers []actors.Buffer
	defer func() {
		for _, b := range buffers {
			err = errors.Join(err, b.Free())
		}
		err = errors.Join(err, claim.Close(Background))
	}()
	up, upErr := claim.NewStream()
	down, downErr := claim.NewStream()
	if err := errors.Join(upErr, downErr); err != nil {
		return err
	}
	for _, from := range []*actors.Device{claim, claim, pinned} {
		var opts []actors.AllocOption
		if from == claim {
			opts = append(opts, actors.OnStream(up))
		}
		b, err := from.Alloc(Background, size, opts...)
		if err != nil {
			return err
		}
		buffers = append(buffers, b)
	}
	first, second, host := buffers[0], buffers[1], buffers[2]
	want := Pattern(random.Uint64(), min(size, 4096))
	if err := errors.Join(ErrorOf(first.WriteAt(want, 0)), up.Copy(second, first)); err != nil {
		return err
	}
	fence, err := up.Fence()
	if err != nil {
		return err
	}
	if err := down.After(fence); err != nil {
		return err
	}
	got := make([]byte, len(want))
	if err := errors.Join(down.Copy(host, second), ErrorOf(host.ReadAt(got, 0))); err != nil {
		return err
	}
	if string(got) != string(want) {
		return errWrongBytes
	}
	return up.Copy(first, second)
}

var errWrongBytes = errors.New("the bytes came back wrong")

func TestJobsEndWhateverHappensToTheCard(t *testing.T) {
	const workers, jobs = 6, 4
	for name, event := range map[string]func(*cudatest.Driver, *actors.Device){
		"nothing": func(*cudatest.Driver, *actors.Device) {},
		"close":   func(_ *cudatest.Driver, dev *actors.Device) { _ = dev.Close(Ended()) },
		"ruin":    func(driver *cudatest.Driver, _ *actors.Device) { driver.Call("fakeRuin", 0, 806) },
		"stray errors": func(driver *cudatest.Driver, _ *actors.Device) {
			for _, function := range append([]string{"cuMemMap", "cuMemSetAccess", "cuEventRecord", "cuEventCreate", "cuStreamIsCapturing"}, waits...) {
				driver.Answer(function, 999, rand.IntN(8), 3)
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			if name == "ruin" {
				cuda.LosePatience(t)
			}
			driver := cudatest.Fake(t)
			dev := Must(actors.SpawnDevice(nil, driver.Open(0), actors.WithLimit(24*MiB))).In(t)
			pinned := Must(actors.SpawnDevice(nil, driver.Pinned())).In(t)
			var group sync.WaitGroup
			for worker := range workers {
				group.Go(func() {
					random := rand.New(rand.NewPCG(rand.Uint64(), 0))
					for job := range jobs {
						if worker == 0 && job == 1 {
							event(driver, dev)
						}
						err := runJob(dev, pinned, random)
						assert.NotErrorIs(t, err, errWrongBytes)
						assert.True(t, err == nil || name != "nothing" && (errors.Is(err, core.ErrDevice) || errors.Is(err, core.ErrClosed)), "%v", err)
					}
				})
			}
			group.Wait()
			// A ruined context may be closed before the error is known to last, and Close then reports it.
			if err := errors.Join(dev.Close(Background), pinned.Close(Background)); name != "ruin" {
				require.NoError(t, err)
			}
		})
	}
}
