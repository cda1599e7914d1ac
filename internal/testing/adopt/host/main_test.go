//go:build linux

package main

import (
	"flag"
	"log"
	"testing"
)

// The README's contract runs in real time and mostly sleeps, so its subtests need
// not take turns on the CPUs.
func TestMain(m *testing.M) {
	if err := flag.Set("test.parallel", "64"); err != nil {
		log.Fatal(err)
	}
	m.Run()
}

func Example() {
	main()
	// Output:
	// remove c1
	// latest attempt: 2
	// slice: created
	// series: default/web/app from UID new
}
