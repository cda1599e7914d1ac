//go:build linux

// Command whole is a kubelet with the snippets of docs/adopt-kubelet.md, for the
// tests in internal/e2e/kubelet. It is made from imports of k8s.io/kubernetes
// alone, and runs only in the test VM.
//
// It takes the kubelet's flags, and --fixes to choose the snippets. Without that
// flag it is a stock kubelet.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/spf13/pflag"
	genericapiserver "k8s.io/apiserver/pkg/server"
	utilfeature "k8s.io/apiserver/pkg/util/feature"
	logsapi "k8s.io/component-base/logs/api/v1"
	"k8s.io/klog/v2"
	"k8s.io/kubernetes/cmd/kubelet/app"
	"k8s.io/kubernetes/cmd/kubelet/app/options"
	"k8s.io/kubernetes/pkg/kubelet/kubeletconfig/configfiles"
	utilfs "k8s.io/kubernetes/pkg/util/filesystem"
)

func main() {
	err := run(genericapiserver.SetupSignalContext())
	klog.Flush()
	if err != nil {
		fmt.Fprintln(os.Stderr, "whole:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context) error {
	if _, err := os.Stat("/etc/crikit-guest"); err != nil {
		return errors.New("this kubelet runs only in the test VM: use internal/e2e/run kubelet")
	}
	server, fixes, err := configure(ctx, os.Args[1:])
	if err != nil {
		return err
	}
	gates := utilfeature.DefaultMutableFeatureGate
	if err := gates.SetFromMap(server.FeatureGates); err != nil {
		return err
	}
	if err := logsapi.ValidateAndApply(&server.Logging, gates); err != nil {
		return err
	}
	deps, err := app.UnsecuredDependencies(ctx, server, gates)
	if err != nil {
		return err
	}
	beforeNewMainKubelet(deps, func() error {
		obeyTests(ctx, server, deps)
		return paste(deps, fixes)
	})
	return app.Run(ctx, server, deps, gates)
}

// configure reads the flags and the configuration file. app.NewKubeletCommand
// would do that, but it gives no access to the kubelet's dependencies.
func configure(ctx context.Context, args []string) (*options.KubeletServer, []string, error) {
	server, err := options.NewKubeletServer()
	if err != nil {
		return nil, nil, err
	}
	known := []string{"runtime", "stats", "cadvisor", "resource", "slices"}
	flags := pflag.NewFlagSet("whole", pflag.ContinueOnError)
	fixes := flags.StringSlice("fixes", nil, fmt.Sprint("The snippets to use, of ", known))
	server.AddFlags(flags)
	options.AddGlobalFlags(flags)
	if err := flags.Parse(args); err != nil {
		return nil, nil, err
	}
	for _, fix := range *fixes {
		if !slices.Contains(known, fix) {
			return nil, nil, fmt.Errorf("--fixes has %q, which is none of %v", fix, known)
		}
	}
	loader, err := configfiles.NewFsLoader(&utilfs.DefaultFs{}, server.KubeletConfigFile)
	if err != nil {
		return nil, nil, err
	}
	config, err := loader.Load(ctx)
	if err != nil {
		return nil, nil, err
	}
	// Flags win over the file, so they are parsed again on top of it.
	server.KubeletConfiguration = *config
	err = flags.Parse(args)
	return server, *fixes, err
}
