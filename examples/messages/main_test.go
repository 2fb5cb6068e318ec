package main

func Example() {
	main()
	// Unordered output:
	// viewer got frame 0
	// viewer got frame 1
	// viewer got frame 2
	// viewer got frame 3
}
