// Package process tests the budget of a whole process, each case in a process of its own. It has only tests.
package process
