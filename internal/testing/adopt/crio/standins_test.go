// Package crio_test compiles and runs the code of docs/adopt-crio.md. This file
// has stand-ins of our own for the parts of CRI-O that the code touches.
package crio_test

import (
	"context"
	"sync"
	"time"

	types "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crikit/crikit/lifecycle/terminate"
	"github.com/crikit/crikit/reservation"
)

// These stand for packages.
var (
	log = struct {
		Warnf func(context.Context, string, ...any)
	}{func(context.Context, string, ...any) {}}
	oci           = struct{ ContainerStateCreated string }{"created"}
	resourcestore = struct{ NewResourceCleaner func() *cleaner }{func() *cleaner { return &cleaner{} }}
)

type cleaner struct{ undo func() }

func (c *cleaner) Cleanup() error { c.undo(); return nil }

type ContainerState struct {
	Status        string
	InitPid       int
	InitStartTime string
	Finished      time.Time
}

type Container struct {
	id, stopSignal                string
	created, killing, execsKilled bool

	opLock sync.Mutex
	state  ContainerState
}

func (c *Container) ID() string                   { return c.id }
func (c *Container) Name() string                 { return "k8s_app_web_my_ns_u1_0" }
func (c *Container) Sandbox() string              { return "sb" }
func (c *Container) Created() bool                { return c.created }
func (c *Container) StateNoLock() *ContainerState { return &c.state }
func (c *Container) SetStopKillLoopBegun()        { c.killing = true }
func (c *Container) KillExecPIDs()                { c.execsKilled = true }

type Sandbox struct{ hidden, stopped bool }

func (s *Sandbox) ID() string                 { return "sb" }
func (s *Sandbox) CgroupParent() string       { return "" }
func (s *Sandbox) Name() string               { return "k8s_web_my_ns_u1_0" }
func (s *Sandbox) Created() bool              { return !s.hidden }
func (s *Sandbox) Stopped() bool              { return s.stopped }
func (s *Sandbox) InfraContainer() *Container { return &Container{id: s.ID()} }
func (s *Sandbox) Containers() *Sandbox       { return s }
func (s *Sandbox) List() []*Container         { return nil }

type ContainerServer struct{ ContainerNames, PodNames *reservation.Registry }

// Server has one sandbox. A test calls it from one goroutine.
type Server struct {
	ContainerServer
	sandbox    Sandbox
	containers map[string]*Container
	removed    []string
	slow       time.Duration
}

func (s *Server) GetContainer(_ context.Context, id string) *Container { return s.containers[id] }
func (s *Server) GetSandbox(string) *Sandbox                           { return &s.sandbox }

func (s *Server) RemoveContainer(_ context.Context, req *types.RemoveContainerRequest) (*types.RemoveContainerResponse, error) {
	s.removed = append(s.removed, req.GetContainerId())
	return nil, s.ContainerNames.Release(req.GetContainerId())
}

func (s *Server) RemovePodSandbox(_ context.Context, req *types.RemovePodSandboxRequest) (*types.RemovePodSandboxResponse, error) {
	s.removed = append(s.removed, req.GetPodSandboxId())
	return nil, s.PodNames.Release(req.GetPodSandboxId())
}

func (s *Server) buildContainer(_ context.Context, c *Container, _ *Sandbox, cleaner *cleaner) error {
	time.Sleep(s.slow)
	s.containers[c.id], c.state.Status = c, oci.ContainerStateCreated
	cleaner.undo = func() { delete(s.containers, c.id) }
	return nil
}

func (s *Server) publishContainer(_ context.Context, _ *Sandbox, id string) {
	s.containers[id].created = true
}

func (s *Server) buildSandbox(_ context.Context, _ *types.RunPodSandboxRequest, _ *Sandbox, cleaner *cleaner) error {
	time.Sleep(s.slow)
	cleaner.undo = func() { s.sandbox = Sandbox{} }
	s.sandbox.hidden = true
	return nil
}

func (s *Server) publishSandbox(context.Context, string) { s.sandbox.hidden = false }

type runtimeOCI struct {
	terminator *terminate.Terminator
	runtimeCmd func(args ...string) (string, error)
}
