//go:build linux

// Package cluster tests the proxy, its page and the doctor's advice on a cluster
// of one node: etcd, the API server, the kubelet and containerd.
package cluster

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"math/big"
	"net"
	"net/http"
	"os/exec"
	"testing"
	"time"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crikit/crikit/internal/e2e/guest"
	"github.com/crikit/crikit/internal/e2e/node"
)

const (
	apiServer = "https://127.0.0.1:6443"
	// bootTime is several times what the API server needs under emulation.
	bootTime = 8 * time.Minute
)

// cluster has no scheduler, controllers or CNI, so its pods name their node and
// use its network.
type cluster struct {
	runtime *guest.Runtime
	client  *http.Client
	token   string
}

// boot starts the cluster with the kubelet on containerd's own socket, and
// removes it when the test ends.
func boot(t *testing.T) *cluster {
	c := &cluster{runtime: guest.Containerd(t), token: rand.Text()}
	if got, want := guest.Run(t, "kubelet", "--version"), "Kubernetes v1.34.3"; got != want {
		t.Skipf("needs the API server's kubelet, %s: leave out -kubelet", want)
	}
	t.Cleanup(func() { c.remove(t) })
	c.writeCredentials(t)
	node.WriteFile(t, "/etc/default/kubelet", "KUBELET_EXTRA_ARGS=\n", 0o644)
	shell(t, `mkdir -p `+notes+`
		cp testdata/kubelet.yaml /etc/kubernetes/
		cp testdata/*.service /etc/systemd/system/
		systemctl daemon-reload
		systemctl start etcd kube-apiserver`)
	c.waitForPath(t, "/readyz")
	c.waitForPath(t, "/api/v1/namespaces/default")
	shell(t, "systemctl start kubelet")
	c.waitForPath(t, "/api/v1/nodes/guest")
	return c
}

func (c *cluster) waitForPath(t *testing.T, path string) {
	t.Helper()
	start := time.Now()
	guest.Eventually(t, path, bootTime, func() bool {
		_, err := c.call(t, http.MethodGet, path, "")
		return err == nil
	})
	t.Logf("%s answered after %v", path, time.Since(start).Round(time.Second))
}

// writeCredentials makes one certificate for both servers, and one token for all
// their clients. The certificate is valid across any step of the clock.
func (c *cluster) writeCredentials(t *testing.T) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		t.Fatal(err)
	}
	template := &x509.Certificate{
		SerialNumber: big.NewInt(1), NotBefore: time.Now().AddDate(-1, 0, 0), NotAfter: time.Now().AddDate(1, 0, 0),
		IsCA: true, BasicConstraintsValid: true, DNSNames: []string{"guest"}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
	}
	certDER, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		t.Fatal(err)
	}
	keyDER, err := x509.MarshalECPrivateKey(key)
	if err != nil {
		t.Fatal(err)
	}
	cert := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certDER})
	for name, text := range map[string]string{
		"tls.crt":    string(cert),
		"tls.key":    string(pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: keyDER})),
		"tokens.csv": c.token + ",admin,1,system:masters\n",
		"admin.conf": fmt.Sprintf(kubeconfig, apiServer, c.token),
	} {
		node.WriteFile(t, "/etc/kubernetes/"+name, text, 0o600)
	}
	t.Setenv("KUBECONFIG", "/etc/kubernetes/admin.conf")

	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(cert)
	c.client = &http.Client{Timeout: guest.Patience, Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}}}
}

const kubeconfig = `apiVersion: v1
kind: Config
current-context: vm
contexts: [{name: vm, context: {cluster: vm, user: admin}}]
clusters: [{name: vm, cluster: {server: %q, certificate-authority: /etc/kubernetes/tls.crt}}]
users: [{name: admin, user: {token: %q}}]
`

// remove leaves the VM as the next area expects it.
func (c *cluster) remove(t *testing.T) {
	if t.Failed() {
		t.Log(shell(t, `crictl ps -a; head -n 20 `+notes+`/* || true
			journalctl -o cat -n 15 -u kube-apiserver | cut -c-300
			journalctl -o cat -n 30 -u crikit-proxy | cut -c-300
			journalctl -o cat -u kubelet | grep -vE 'node_status|not ready|Housekeeping|volume' | tail -n 60 | cut -c-400`))
	}
	// A test that failed may not have installed the proxy.
	_ = exec.Command("systemctl", "disable", "--now", node.ProxyUnit).Run()
	shell(t, "systemctl stop kubelet kube-apiserver etcd")
	sandboxes, err := c.runtime.ListPodSandbox(context.Background(), &runtimeapi.ListPodSandboxRequest{})
	if err != nil {
		t.Error(err)
	}
	for _, sandbox := range sandboxes.GetItems() {
		c.runtime.RemovePod(t, sandbox.Id)
	}
	shell(t, `systemctl stop kubepods.slice
		ip address flush dev lo to 10.99.0.1/32
		cd /etc/systemd/system
		rm -f etcd.service kube-apiserver.service kubelet.service crikit-proxy.service
		rm -f /etc/default/kubelet /etc/default/crikit-proxy /usr/local/bin/crikit-proxy
		rm -rf /etc/kubernetes /var/lib/etcd /var/lib/kubelet /var/log/pods `+notes+`
		systemctl daemon-reload
		systemctl reset-failed`)
}

func shell(t *testing.T, script string) string {
	t.Helper()
	return guest.Run(t, "sh", "-ec", script)
}
