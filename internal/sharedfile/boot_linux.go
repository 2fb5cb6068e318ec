package sharedfile

import (
	"os"
	"strings"
)

// bootID is empty if /proc does not say. Then the random name of the file must do.
func bootID() string {
	id, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return strings.TrimSpace(string(id))
}
