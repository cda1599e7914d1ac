// Package reservationcri connects package reservation to the CRI.
//
// A runtime that has a [reservation.Registry] makes its names and loads its
// listings with a [Style], and passes its errors through [ToStatus]. A client recognises a name conflict
// from such a runtime, from CRI-O or from containerd with [IsConflict].
//
// A runtime that is to stay as it is gets the interceptor of package crikit
// instead, on its own gRPC server or on a proxy in front of it.
package reservationcri
