// Spill spools some MiB through a claim of 8 MiB to a Disk, checks them, and waits to be killed. It is a program of its own because
// a test binary has nearly 30 MiB resident before it spools anything.
//
//	spill DIR MIB
package main

import (
	"context"
	"fmt"
	"hash/crc32"
	"io"
	"log"
	"math/rand/v2"
	"os"
	"strconv"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/actors/bufferio"
	"github.com/allot/allot/devices"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func main() {
	dir, size := os.Args[1], int64(must(strconv.Atoi(os.Args[2])))<<20
	memory := must(actors.SpawnDevice(nil, devices.Host()))
	disk := must(actors.SpawnDevice(nil, must(devices.Disk(dir, size))))
	spool := bufferio.NewSpool(context.Background(), must(memory.Claim(8<<20)))
	spool.SpillTo(disk)

	written, read := crc32.NewIEEE(), crc32.NewIEEE()
	noise := io.LimitReader(rand.NewChaCha8([32]byte{}), size)
	must(spool.ReadFrom(io.TeeReader(noise, written)))
	must(spool.Seek(0, io.SeekStart))
	if must(spool.WriteTo(read)) != size || read.Sum32() != written.Sum32() {
		log.Fatal("the spool gave back other bytes")
	}
	fmt.Println("spilled")
	must(io.Copy(io.Discard, os.Stdin)) // this ends if the test dies first
}
