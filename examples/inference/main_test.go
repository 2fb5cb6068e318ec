package main

import (
	"context"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/actors/cache"
	"github.com/allot/allot/actors/leaktest"
	"github.com/allot/allot/devices"
	"github.com/allot/allot/internal/testdata/cudatest"
	. "github.com/allot/allot/internal/testdata/testkit"
)

const jobTime = tokensInAnAnswer * stepTime

func TestMain(m *testing.M) { leaktest.Main(m) }

func TestEveryAnswerIsRight(t *testing.T) {
	check := func(t *testing.T, card, host devices.Device) {
		var out strings.Builder
		require.NoError(t, run(card, host, &out))
		require.Regexp(t, `^48 answers were right .* and [1-9]\d* evictions`, out.String())
	}
	t.Run("sim", func(t *testing.T) { check(t, devices.Sim(GiB), devices.Host()) })
	for name, open := range map[string]func(testing.TB) *cudatest.Driver{"fake CUDA": cudatest.Fake, "CUDA": cudatest.Card} {
		t.Run(name, func(t *testing.T) {
			driver := open(t)
			check(t, driver.Open(0), driver.Pinned())
		})
	}
}

func inScriptedTime(t *testing.T, test func(*testing.T, *cache.Cache)) {
	OnFakeClock(t, cardLimit, func(t *testing.T, card *actors.Device) {
		weights := Must(newWeights(card, leaktest.Device(t, devices.Sim(GiB), actors.WithChecks(nil)))).In(t)
		defer func() { require.NoError(t, weights.Close(Background)) }()
		test(t, weights)
	}, actors.WithChecks(nil))
}

// ask checks one answer, and says how long it took. It is for any goroutine.
func ask(t *testing.T, weights *cache.Cache, m model) time.Duration {
	ctx, cancel := context.WithTimeout(Background, 5*time.Second)
	defer cancel()
	began := time.Now()
	token, err := answer(ctx, weights, m, 7)
	assert.NoError(t, err)
	assert.Equal(t, m.expected(7), token)
	return time.Since(began)
}

func TestEveryRequestFinishesAndEachModelIsLoadedOnce(t *testing.T) {
	inScriptedTime(t, func(t *testing.T, weights *cache.Cache) {
		for range 2 { // the second crowd finds weights on the host
			var clients sync.WaitGroup
			for i := range requests {
				clients.Go(func() { ask(t, weights, models[i%len(models)]) })
			}
			clients.Wait()
		}
		stats := Must(weights.Stats(Background)).In(t)
		require.Greater(t, stats.Evictions, int64(len(models)))
		require.EqualValues(t, len(models), stats.Misses)
	})
}

func TestJobsOnOneModelOverlap(t *testing.T) {
	inScriptedTime(t, func(t *testing.T, weights *cache.Cache) {
		var clients sync.WaitGroup
		for range 4 { // their KV blocks fill the card beside one copy of the weights
			clients.Go(func() { assert.Equal(t, loadTime+jobTime, ask(t, weights, models[2])) })
		}
		clients.Wait()
	})
}

func TestAHotModelDoesNotStarveAColdOne(t *testing.T) {
	inScriptedTime(t, func(t *testing.T, weights *cache.Cache) {
		hot, cold := models[1], models[2] // they do not fit together
		ask(t, weights, hot)
		coldIsDone := make(chan struct{})
		var clients sync.WaitGroup
		for range 4 { // out of step, so that the hot weights are never idle by themselves
			clients.Go(func() {
				for !IsDone(coldIsDone) {
					ask(t, weights, hot)
				}
			})
			time.Sleep(jobTime / 4)
		}
		time.Sleep(10 * jobTime)
		took := ask(t, weights, cold)
		close(coldIsDone)
		clients.Wait()
		require.LessOrEqual(t, took, jobTime+loadTime+jobTime, "it waits only for the hot jobs that had begun")
	})
}
