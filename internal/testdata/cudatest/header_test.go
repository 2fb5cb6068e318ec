package cudatest

import (
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// A call passes its arguments rightly if their number and sizes agree, and the sizes of the numbers that they point to.
const sameCall = `
#include <cuda.h>
#include <stdint.h>
#include <type_traits>
typedef uintptr_t word;
struct Context;
template <class T> constexpr int pointee() {
  using P = std::remove_pointer_t<T>;
  if constexpr (std::is_pointer_v<T> && std::is_scalar_v<P>) return sizeof(P); else return 0;
}
template <class A, class B> constexpr bool same = sizeof(A) == sizeof(B) && (!pointee<A>() || !pointee<B>() || pointee<A>() == pointee<B>());
template <class... A, class... B> constexpr bool sameCall(CUresult (*)(A...), int (*)(B...)) {
  if constexpr (sizeof...(A) == sizeof...(B)) return (same<A, B> && ...); else return false;
}
`

func TestTheFakeHasTheSignaturesOfNVIDIAsHeader(t *testing.T) {
	include := os.Getenv("CUDA_INCLUDE")
	if include == "" {
		t.Skip("set CUDA_INCLUDE to the folder that has cuda.h")
	}
	compile := func(fake string) (string, error) {
		source := sameCall
		for _, m := range regexp.MustCompile(`(?m)^int (cu\w+)(\(.*?\)) \{`).FindAllStringSubmatch(fake, -1) {
			// A bare name that the header maps to another is the wrong symbol.
			source += fmt.Sprintf("#ifdef %[1]s\n#error %[1]s\n#endif\nint fake_%[1]s%[2]s;\nstatic_assert(sameCall(%[1]s, fake_%[1]s));\n", m[1], m[2])
		}
		compiler := exec.Command("c++", "-std=c++17", "-fsyntax-only", "-I", include, "-x", "c++", "-")
		compiler.Stdin = strings.NewReader(source)
		out, err := compiler.CombinedOutput()
		return string(out), err
	}
	fake, err := os.ReadFile("testdata/fakecuda.c")
	require.NoError(t, err)
	out, err := compile(string(fake))
	require.NoError(t, err, out)
	_, err = compile(strings.Replace(string(fake), "cuMemAlloc_v2(word *out, word size)", "cuMemAlloc_v2(word *out, unsigned size)", 1))
	require.Error(t, err)
}
