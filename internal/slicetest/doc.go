// Package slicetest is the contract suite behind cgroupsdtest.Contract.
package slicetest
