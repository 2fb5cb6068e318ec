package main

import (
	"bufio"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/allot/allot/actors/leaktest"
	"github.com/allot/allot/internal/testdata/platform"
)

const asProgram = "ALLOT_TEST_MAIN"

func TestMain(m *testing.M) {
	if os.Getenv(asProgram) != "" {
		main()
		return
	}
	leaktest.Main(m)
}

func TestClientUsesAServerInAnotherProcess(t *testing.T) {
	server := platform.Command(os.Args[0], "serve", "127.0.0.1:0")
	server.Env = append(os.Environ(), asProgram+"=1")
	stdout, err := server.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, server.Start())
	defer func() {
		require.NoError(t, server.Process.Kill())
		require.Error(t, server.Wait())
	}()
	line, err := bufio.NewReader(stdout).ReadString('\n')
	require.NoError(t, err)
	address := strings.TrimSpace(strings.TrimPrefix(line, "serving on"))

	var out strings.Builder
	require.NoError(t, use(t.Context(), address, &out))
	require.Equal(t, "32 MiB went to host:0@"+address+" and came back\n", out.String())
}
