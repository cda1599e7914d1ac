// Package lifecycletest has test kits for CRI runtimes and their clients.
package lifecycletest
