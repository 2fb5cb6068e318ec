// Package tests holds the scenarios that cross allot's packages. They use only what a user could.
package tests
