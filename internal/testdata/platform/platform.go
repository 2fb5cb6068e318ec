// Package platform lets tests run under an emulator of another platform. It imports nothing of allot, so that any test can use it.
package platform

import (
	"context"
	"os"
	"os/exec"
	"testing"
)

// emulator is the program that runs this test's binary, "qemu-aarch64" or "wine". .ci/platforms sets it.
var emulator = os.Getenv("ALLOT_TEST_EMULATOR")

// UnderQEMU reports whether the tests run under qemu's emulation of a Linux process.
func UnderQEMU() bool { return emulator == "qemu-aarch64" }

// UnderWine reports whether Wine stands in for Windows.
func UnderWine() bool { return emulator == "wine" }

// SkipUnderQEMU skips a test of something that qemu cannot do.
func SkipUnderQEMU(t testing.TB, reason string) {
	t.Helper()
	if UnderQEMU() {
		t.Skip("under qemu: " + reason)
	}
}

// SkipUnderWine skips a test of something that Wine cannot do.
func SkipUnderWine(t testing.TB, reason string) {
	t.Helper()
	if UnderWine() {
		t.Skip("under Wine: " + reason)
	}
}

// Command is exec.Command for a program that was built for the same platform as the test, such as the test's own binary.
func Command(program string, args ...string) *exec.Cmd {
	return CommandContext(context.Background(), program, args...)
}

// CommandContext is Command for a program that is killed when ctx ends.
func CommandContext(ctx context.Context, program string, args ...string) *exec.Cmd {
	if UnderQEMU() { // the kernel starts the child, and knows nothing of the parent's emulator
		return exec.CommandContext(ctx, emulator, append([]string{program}, args...)...)
	}
	return exec.CommandContext(ctx, program, args...)
}

// Go is exec.Command for the go tool. What the tool builds is for the test's platform, so Command must start it.
func Go(t testing.TB, args ...string) *exec.Cmd {
	t.Helper()
	SkipUnderWine(t, "the go tool is a Linux program, which a Windows program cannot wait for")
	return exec.Command("go", args...)
}
