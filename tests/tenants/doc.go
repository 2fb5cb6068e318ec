// Package tenants tests shares and claims with every other feature at once. It has only tests.
package tenants
