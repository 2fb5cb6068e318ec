// Package clients tests a server whose clients are real processes, which are paused, killed and reset at random.
package clients
