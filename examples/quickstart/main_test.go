package main

func Example() {
	main()
	// Output: 48 MiB on host:0, at most 48 of 64 MiB
}
