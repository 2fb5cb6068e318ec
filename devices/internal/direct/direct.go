// Package direct gives access to memory that the CPU can address and that lies outside the Go heap.
package direct

import "unsafe"

// Pointer turns an address into a pointer. That is sound because the memory is outside the Go heap, and never moves.
func Pointer(addr uintptr) unsafe.Pointer { return *(*unsafe.Pointer)(unsafe.Pointer(&addr)) }

// Bytes returns the size bytes at addr.
func Bytes(addr uintptr, size int) []byte { return unsafe.Slice((*byte)(Pointer(addr)), size) }

// Memory gives a device that embeds it the methods that reach its bytes. They check no address: the caller holds a live block.
type Memory struct{}

// Bytes implements devices.HostMemory.
func (Memory) Bytes(addr uintptr, size int) []byte { return Bytes(addr, size) }

// ReadAt implements that of devices.Device.
func (Memory) ReadAt(p []byte, addr uintptr) error {
	copy(p, Bytes(addr, len(p)))
	return nil
}

// WriteAt implements that of devices.Device.
func (Memory) WriteAt(p []byte, addr uintptr) error {
	copy(Bytes(addr, len(p)), p)
	return nil
}
