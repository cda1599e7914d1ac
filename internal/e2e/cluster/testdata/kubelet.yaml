apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
cgroupDriver: systemd
address: 127.0.0.1
healthzPort: 0
tlsCertFile: /etc/kubernetes/tls.crt
tlsPrivateKeyFile: /etc/kubernetes/tls.key
# The VM has no network card, so only its own processes can reach the kubelet.
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
makeIPTablesUtilChains: false
# Under emulation, the regular stats and heartbeats would take most of the CPU.
localStorageCapacityIsolation: false
evictionHard: {memory.available: "0%"}
nodeLeaseDurationSeconds: 240
