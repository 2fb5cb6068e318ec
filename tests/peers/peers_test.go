package main

import "testing"

func BenchmarkPeers(b *testing.B) {
	for _, t := range tables() {
		for _, r := range t.rows {
			for _, c := range r.contestants {
				b.Run(t.name+"/"+r.name+"/by="+c.name, c.run)
			}
		}
	}
}
