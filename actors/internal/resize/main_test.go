package resize_test

import (
	"testing"

	"github.com/allot/allot/actors/leaktest"
)

func TestMain(m *testing.M) { leaktest.Main(m) }
