package main

import (
	"context"
	"encoding/binary"
	"hash/crc32"
	"time"

	"github.com/allot/allot/actors"
)

const (
	tokensInAnAnswer = 4
	kvBlockSize      = 2 << 20 // a request keeps one for each token
	vocabulary       = 256
	loadTime         = 50 * time.Millisecond
	stepTime         = 5 * time.Millisecond
)

// A model is a toy: its weights begin with a table of the token that follows each token. So wrong weights give wrong answers.
type model struct {
	name string
	size int // of its weights
}

func (m model) tokenAfter(token uint32) uint32 {
	return crc32.Update(token, crc32.IEEETable, []byte(m.name)) % vocabulary
}

// load stands for reading the weights from storage.
func (m model) load(_ context.Context, weights actors.Buffer) error {
	time.Sleep(loadTime)
	var table []byte
	for token := range uint32(vocabulary) {
		table = binary.LittleEndian.AppendUint32(table, m.tokenAfter(token))
	}
	_, err := weights.WriteAt(table, 0)
	return err
}

// step stands for the kernels that make one token.
func (model) step(weights, kvBlock actors.Buffer, token uint32) (uint32, error) {
	time.Sleep(stepTime)
	next := make([]byte, 4)
	if _, err := weights.ReadAt(next, 4*int64(token%vocabulary)); err != nil {
		return 0, err
	}
	_, err := kvBlock.WriteAt(next, 0)
	return binary.LittleEndian.Uint32(next), err
}

// expected gives the right answer to a prompt, without the card.
func (m model) expected(prompt uint32) uint32 {
	token := prompt % vocabulary
	for range tokensInAnAnswer {
		token = m.tokenAfter(token)
	}
	return token
}
