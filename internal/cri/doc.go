// Package cri is the layer under crikit's fixes. It holds what they all need of
// the Container Runtime Interface, so that each fix keeps only its own policy:
//
//   - a [Record] is a container or a sandbox, decoded once;
//   - a [Node] is one runtime, with a [Memory] of the listings that passed by;
//   - a [Call] is one intercepted call, with one time limit for all its lookups;
//   - a [Creation] is a call that creates something, with the [History] of the
//     earlier attempts.
//
// A message belongs to whoever made it. Nothing here or in the fixes writes to
// one: what needs no change is returned as it is, and anything else is copied.
package cri
