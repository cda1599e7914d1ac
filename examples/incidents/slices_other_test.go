//go:build !linux

package main

func sliceBreakages() []breakage { return nil }
