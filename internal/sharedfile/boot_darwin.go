package sharedfile

import "golang.org/x/sys/unix"

// bootID is empty if the system does not say. Then the random name of the file must do.
func bootID() string {
	id, _ := unix.Sysctl("kern.bootsessionuuid")
	return id
}
