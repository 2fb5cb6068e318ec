// Package cache keeps values by key in a device's memory, in whatever room nobody else needs.
//
// An entry that nobody holds is free room. The device drops it when a request needs that room, so TryAlloc succeeds and claims are as
// safe as if the cache were empty. An entry may first be copied to a slower tier, such as a devices.Disk. A cache may forget, and never
// gives wrong bytes.
package cache

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"
	"unicode/utf8"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/actors/internal/caching"
	"github.com/allot/allot/actors/internal/device"
	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/handle"
	"github.com/allot/allot/internal/shell"
)

// ErrMiss is the answer for a key that the cache does not have.
var ErrMiss = caching.ErrMiss

// Config describes a cache. The zero Config will do.
type Config struct {
	_ struct{}
	// Name is the id of the cache's PID. Only a cache with a name is on the page and in the metrics.
	Name string
	// Max bounds Stats.Bytes. With 0 the cache takes whatever is spare. The indexes of all caches, which are on the Go heap, take at most an
	// eighth of the process's total.
	Max int64
	// TTL is how long an entry lasts from its Put or its load. 0 means for ever.
	TTL time.Duration
	// Below is slower tiers, fastest first. An entry that must go is copied there, into room that is spare. Close the cache before
	// a tier that is on another node.
	Below []*actors.Device
}

// Item is an entry that a job needs.
type Item struct {
	_    struct{}
	Key  string
	Size int
	// Fill writes the value if the cache does not have it. It must not free or keep the buffer.
	Fill func(context.Context, actors.Buffer) error
}

// Stats is the figures of a cache.
type Stats struct {
	_ struct{}
	// Evictions counts the entries that left the cache's own device for lack of room.
	Hits, Misses, Evictions int64
	// Bytes is what the entries on that device count as: their values, their keys, and about 320 bytes each for the index. Pinned is the
	// values that are held, and BytesBelow the copies in lower tiers.
	Bytes, Pinned, BytesBelow int64
	// Entries counts the keys in all tiers.
	Entries int
}

// Cache is a running cache. Its methods are safe for any number of goroutines.
type Cache struct {
	inner *caching.Cache
	dev   *actors.Device
}

var errZero = fmt.Errorf("%w: the Cache is nil or zero; Spawn makes one", core.ErrInvalid)

func (c *Cache) isZero() bool { return c == nil || c.inner == nil }

// Spawn starts a cache on a device or a share. The caller must Close it, itself or through dev. A claim, a connection, a bad Config and
// a name in use are core.ErrInvalid.
func Spawn(dev *actors.Device, cfg Config) (*Cache, error) {
	on, err := (*shell.Front)(dev).Backend()
	if err != nil {
		return nil, err
	}
	local, isLocal := on.(*device.Device)
	refuse := func(cause string) (*Cache, error) {
		return nil, fmt.Errorf("%w: %v: a cache: %s", core.ErrInvalid, on.Config().Place, cause)
	}
	switch {
	case !isLocal || on.Terms().IsClaim:
		return refuse("it cannot be on a connection, or in a claim")
	case cfg.Max < 0 || cfg.TTL < 0:
		return refuse(fmt.Sprintf("Max is %d and TTL is %v; neither may be negative", cfg.Max, cfg.TTL))
	case !utf8.ValidString(cfg.Name):
		return refuse(fmt.Sprintf("the name %q is not UTF-8, as that of a PID must be", cfg.Name))
	}
	config := caching.Config{Name: cfg.Name, Max: cfg.Max, TTL: cfg.TTL}
	for i, below := range cfg.Below {
		tier, err := (*shell.Front)(below).Backend()
		if err != nil || tier.Terms().IsClaim || tier.Config() == on.Config() || slices.Contains(config.Below, tier) {
			return refuse(fmt.Sprintf("Below[%d] is nil, a claim, on the cache's own device, or given twice", i))
		}
		config.Below = append(config.Below, tier)
	}
	inner, err := local.OpenCache(config)
	if err != nil {
		return nil, err
	}
	return &Cache{inner, dev}, nil
}

func (c *Cache) get(ctx context.Context, key string, mayWait bool, load caching.Loader) (actors.Buffer, error) {
	if c.isZero() {
		return actors.Buffer{}, errZero
	}
	ref, err := c.inner.Get(ctx, key, mayWait, load)
	return actors.Buffer(ref), err
}

// Get gives a key's value, which the caller must Free, or ErrMiss. The entry stays until then, and its bytes never change: WriteAt,
// Resize and a copy into it are core.ErrInvalid. Do not write to its Bytes.
//
// An entry that is held is memory outside claims, so Get is a request like Alloc. It waits while claims that have begun need the
// room, and for an entry of a lower tier. A job that holds memory of its claim therefore uses TryGet, or gets its entries by Claim.
func (c *Cache) Get(ctx context.Context, key string) (actors.Buffer, error) {
	return c.get(ctx, key, true, nil)
}

// TryGet is Get that gives core.ErrOutOfMemory instead of waiting, and takes an entry of a lower tier for a miss.
func (c *Cache) TryGet(key string) (actors.Buffer, error) {
	return c.get(context.Background(), key, false, nil)
}

// Load is Get, or else one call of load for all who ask for the key meanwhile. load allocates from the cache's device, and the cache takes
// over what it returns, even with an error. A value that is too large to keep still goes to the callers. An error or a panic of load
// reaches them all, and is not kept. A Put or Delete during the load wins.
//
// load runs on a goroutine of its own, and outlives a caller that gives up: its context ends only when the last caller has. If it then
// fails because the first caller's context or claim has ended, the next caller's function is called.
func (c *Cache) Load(ctx context.Context, key string, load func(context.Context) (actors.Buffer, error)) (actors.Buffer, error) {
	if load == nil {
		return actors.Buffer{}, fmt.Errorf("%w: the function of Load is nil", core.ErrInvalid)
	}
	if !c.isZero() && ctx.Err() == nil {
		if ref, hit := c.inner.Hit(key); hit { // before the function below is made on the heap
			return actors.Buffer(ref), nil
		}
	}
	return c.get(ctx, key, true, func(ctx context.Context) (handle.Ref, error) {
		b, err := load(ctx)
		return handle.Ref(b), err
	})
}

// Put makes b a key's value, without a copy, and never waits. b may be from any share or claim of the cache's device, and leaves that. It
// must be a whole buffer with no second handle, or Put is core.ErrInvalid; one above Max is core.ErrTooLarge. After an error b is
// still the caller's, and otherwise it is stale. Those that hold the key's old value keep it.
func (c *Cache) Put(key string, b actors.Buffer) error {
	if c.isZero() {
		return errZero
	}
	return c.inner.Put(key, handle.Ref(b))
}

// Claim is for a job that needs entries, such as a model's weights, and memory of its own. It waits, holding nothing, until the items
// and a claim of most can all be had. Then it fills the items that are missing, once for all who ask. An entry that several jobs hold
// counts once.
//
// It gives the claim, as actors.Device.Claim would with opts, and a buffer for each item. The caller frees those, and closes the claim.
// Items that could never fit beside most, or under Max, are core.ErrTooLarge, and one whose entry has another size is core.ErrInvalid.
func (c *Cache) Claim(ctx context.Context, most int64, items []Item, opts ...actors.AllocOption) (*actors.Device, []actors.Buffer, error) {
	if c.isZero() {
		return nil, nil, errZero
	}
	_ = ctx.Err() // a nil ctx must panic here, before there is a claim to close
	claim, err := c.dev.Claim(most, opts...)
	if err != nil {
		return nil, nil, err
	}
	inner := make([]caching.Item, len(items))
	for i, item := range items {
		inner[i] = caching.Item{Key: item.Key, Size: item.Size}
		if item.Fill != nil {
			inner[i].Fill = func(ctx context.Context, ref handle.Ref) error { return item.Fill(ctx, actors.Buffer(ref)) }
		}
	}
	on, _ := (*shell.Front)(claim).Backend()
	refs, err := c.inner.Claim(ctx, on.(*device.Device).Scope, inner)
	if err != nil {
		return nil, nil, errors.Join(err, claim.Close(context.WithoutCancel(ctx)))
	}
	buffers := make([]actors.Buffer, len(refs))
	for i, ref := range refs {
		buffers[i] = actors.Buffer(ref)
	}
	return claim, buffers, nil
}

// Delete ends a key's entry in every tier, if it has one. Those that hold it keep their bytes.
func (c *Cache) Delete(key string) error {
	if c.isZero() {
		return errZero
	}
	return c.inner.Delete(key)
}

// Stats sees every call that returned before it, and works after Close too. It fails only if ctx ends.
func (c *Cache) Stats(ctx context.Context) (Stats, error) {
	if c.isZero() {
		return Stats{}, errZero
	}
	s, err := c.inner.Stats(ctx)
	return Stats{Hits: s.Hits, Misses: s.Misses, Evictions: s.Evictions, Bytes: s.Bytes, Pinned: s.Pinned, BytesBelow: s.BytesBelow, Entries: s.Entries}, err
}

// PID is the door for the messages Get, Put, Delete, Free, Read, GetStats and Close. To stop it begins a Close.
func (c *Cache) PID() *actor.PID {
	if c.isZero() {
		return nil
	}
	return c.inner.PID()
}

// Close drops the entries, fails waiters and later calls with core.ErrClosed, and blocks until every entry that is held has been freed.
// If ctx ends first, it returns an *actors.LeakError whose tags are their keys.
func (c *Cache) Close(ctx context.Context) error {
	if c.isZero() {
		return errZero
	}
	return c.inner.Close(ctx)
}
