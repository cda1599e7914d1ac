# shellcheck shell=bash
# shellcheck disable=SC2030,SC2031 # $out is read only inside cached's subshell.
# Sourced. Installs pinned programs under $cache, once, and prints the folder
# that holds each.
cache=${CRIKIT_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/crikit}
mkdir -p "$cache"

# debian PACKAGE...: installs those that are missing.
debian() {
	local p missing=()
	for p; do
		[ "$(dpkg-query -Wf '${db:Status-Status}' "$p" 2>/dev/null)" = installed ] || missing+=("$p")
	done
	[ ${#missing[@]} = 0 ] && return
	[ "$(id -u)" = 0 ] || { echo "run as root, or install: ${missing[*]}" >&2; return 1; }
	apt-get update -qq
	DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "${missing[@]}" >/dev/null
}

# cached NAME COMMAND...: prints $cache/NAME, which COMMAND fills on first use.
# COMMAND finds the folder in $out.
cached() (
	set -euo pipefail
	out=$cache/$1
	shift
	exec 8>"$out.lock"
	flock 8
	if [ ! -e "$out/.complete" ]; then
		echo "building ${out##*/} (first use)" >&2
		rm -rf --one-file-system "$out"
		mkdir "$out"
		"$@" >&2
		# A caller that tests our status switches set -e off.
		# shellcheck disable=SC2181
		[ $? = 0 ] || exit 1
		touch "$out/.complete"
	fi
	echo "$out"
)

# from_conda PACKAGE VERSION PROGRAM
from_conda() {
	command -v micromamba >/dev/null || { echo "$3 comes from conda-forge: install micromamba" >&2; return 1; }
	micromamba create -qy -p "$out/env" --override-channels -c conda-forge "$1=$2"
	cp -L "$out/env/bin/$3" "$out/"
	rm -rf "$out/env"
}

# from_debian PATTERN PACKAGE...: the files that match, from this machine's release.
from_debian() {
	mkdir "$out/debs"
	apt-get update -qq
	(cd "$out/debs" && apt-get download -qq "${@:2}" && for deb in *.deb; do dpkg-deb -x "$deb" .; done)
	find "$out/debs/usr" -regextype egrep -regex ".*/($1)" -exec cp -L {} "$out/" ';'
	rm -rf "$out/debs"
}

# from_go PACKAGE@VERSION...
from_go() { GOGC=400 CGO_ENABLED=0 GOBIN=$out go install -ldflags='-s -w' "$@"; }

# from_go_test MODULE@VERSION FOLDER: for a program that is a test binary.
from_go_test() {
	mkdir "$out/src"
	(cd "$out/src" && go mod init tool && go get "$1" &&
		CGO_ENABLED=0 go test -mod=mod -c -ldflags='-s -w' -o "$out/${2##*/}" "${1%@*}/$2")
	rm -rf "$out/src"
}

tool_kubelet() { cached "kubelet-$1" from_conda kubernetes-node "$1" kubelet; }
tool_etcd() { cached etcd-3.4.16 from_conda etcd 3.4.16 etcd; }
tool_apiserver() { cached kube-apiserver-1.34.3 from_conda kubernetes-server 1.34.3 kube-apiserver; }
tool_kubectl() { cached kubectl-1.34.3 from_conda kubernetes-client 1.34.3 kubectl; }
tool_oci_runtimes() { cached oci-runtimes from_debian 'bin/.*|libyajl\.so\.2' crun libyajl2 runsc; }
tool_golangci_lint() { cached golangci-lint-2.12.2 from_conda golangci-lint 2.12.2 golangci-lint; }
tool_crictl() { cached crictl-1.34.0 from_go sigs.k8s.io/cri-tools/cmd/crictl@v1.34.0; }
tool_critest() { cached critest-1.34.0 from_go_test sigs.k8s.io/cri-tools@v1.34.0 cmd/critest; }
tool_containerd2() {
	cached containerd-2.2.10 from_go github.com/containerd/containerd/v2/cmd/{containerd,containerd-shim-runc-v2}@v2.2.10
}

# vm_image RELEASE
vm_image() {
	local script=${BASH_SOURCE[0]%/*}/image.sh
	cached "vm-$1-$(sha256sum <"$script" | cut -c-8)" build_image "$script" "$1"
}
build_image() { bash "$1" "$2" "$out"; }
