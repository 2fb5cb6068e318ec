package main

import (
	"github.com/allot/allot/actors/bufferio"
)

// cached returns a reader of the key's result, or nil if it cannot be had at once. A request that holds memory of its claim must not wait.
func (s *service) cached(key string) *bufferio.Reader {
	entry, err := s.cache.TryGet(key)
	if err != nil {
		return nil
	}
	defer entry.Free()
	reader, _ := bufferio.NewReader(entry) // has a handle of its own; nil if the device is closing
	return reader
}

// remember stores a copy of result in one piece, if there is room at once. Older results give way to it.
func (s *service) remember(key string, result *bufferio.Spool) {
	entry, err := s.dev.TryAlloc(int(result.Size()))
	if err != nil {
		return
	}
	bytes, err := entry.Bytes()
	if err == nil {
		_, err = result.ReadAt(bytes, 0)
	}
	if err != nil || s.cache.Put(key, entry) != nil {
		_ = entry.Free() // cannot fail: nobody else has this handle
	}
}
