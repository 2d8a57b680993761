#!/usr/bin/env bash
# Fills dist/ with binaries, .deb packages and their checksums. See "make dist".
# With --sizes in place of nfpm's path, it only holds the binaries to their limits.
set -euo pipefail
cd "$(dirname "$0")/../.."

nfpm=$1
targets=${TARGETS:-linux-amd64 linux-arm64 linux-armv7 linux-riscv64 darwin-amd64 darwin-arm64 windows-amd64}
max_bytes=${MAX_BYTES:-44000000}
max_nobridges_bytes=${MAX_NOBRIDGES_BYTES:-33000000}

# These flags save room: edgepost speaks no HTTP/2, and the packages that are
# not inlined do little of the work for a message.
flags=(-trimpath -buildvcs=false)
tags=nethttpomithttp2
for cold in google.golang.org/protobuf/... github.com/alecthomas/kong github.com/pelletier/go-toml/... \
	github.com/prometheus/... github.com/nats-io/jwt/... github.com/google/go-tpm/... \
	github.com/edgepost/edgepost/app/{cli,admin,metrics,internal/{client,daemon,demo,joinfile,presence,settings,systems}} \
	github.com/edgepost/edgepost/store/{{bolt,sqlite}/internal/salvage,internal/damage} \
	github.com/nats-io/nats-server/v2/{conf,internal/ldap,server/{archive,certidp,certstore}} \
	golang.org/x/crypto/{cryptobyte,ocsp} golang.org/x/sys/windows/svc/... go/... text/tabwriter flag net/http/pprof \
	github.com/nats-io/nats.go/jetstream vendor/golang.org/x/net/dns/dnsmessage log/slog math/big net/http \
	archive/tar crypto/{tls,x509} encoding/asn1 encoding/gob regexp/... runtime/pprof internal/profile; do
	flags+=("-gcflags=$cold=-l")
done

# Commits after a tag are told as v1.2.0+3.g1a2b3c4, which sorts after v1.2.0.
describe() {
	local text
	text=$(git describe --tags --match 'v[0-9]*' 2>/dev/null) ||
		text=v0.0.0-$(git rev-list --count HEAD)-g$(git rev-parse --short HEAD) || return
	git diff --quiet HEAD || text+=+dirty
	sed -E 's/-([0-9]+)-(g[0-9a-f]+)\+dirty$/+\1.\2.dirty/; s/-([0-9]+)-(g[0-9a-f]+)$/+\1.\2/' <<<"$text"
}

# for_target TARGET COMMAND... runs a go command.
for_target() {
	local arch=${1#*-}
	CGO_ENABLED=0 GOOS=${1%-*} GOARCH=${arch%v7} GOARM=7 "${@:2}"
}

# notices prints the licences of all that the binaries link.
notices() {
	local target module dir file
	{
		echo "Go $(go env GOROOT)"
		for target in $targets; do
			for_target "$target" go list -deps -f '{{with .Module}}{{if not .Main}}{{.Path}} {{.Dir}}{{end}}{{end}}' .
		done
	} | LC_ALL=C sort -u | while read -r module dir; do
		for file in "$dir"/{LICENSE,NOTICE,COPYING}*; do
			[[ -f $file ]] || continue
			printf '\n==== %s: %s\n\n' "$module" "${file##*/}"
			cat "$file"
		done
	done
}

# build TARGET FILE TAGS LIMIT
build() {
	local bytes link="-s -w -X github.com/edgepost/edgepost/internal/version.stamped=$version"
	[[ $1 != *-amd64 ]] || link+=" -funcalign=16"
	for_target "$1" go build "${flags[@]}" -tags "$3" -ldflags "$link" -o "$2" .

	# The linker keeps this method only when it has to keep every exported one.
	if grep -qaF 'reflect.(*Value).MethodByName' "$2"; then
		echo "$2 looks up methods by name, which costs megabytes: link with -dumpdep, and look for ReflectMethod" >&2
		exit 1
	fi
	bytes=$(($(wc -c <"$2")))
	if ((bytes > $4)); then
		echo "$2 has $bytes bytes, and the limit is $4: look for a new import with go tool nm -size" >&2
		exit 1
	fi
	echo "$2: $bytes bytes"
}

# build_both TARGET FILE builds with destinations and sources, and without.
build_both() {
	local ending=
	[[ $1 != windows-* ]] || ending=.exe
	build "$1" "$2$ending" "$tags" "$max_bytes"
	build "$1" "$2-nobridges$ending" "$tags,nobridges" "$max_nobridges_bytes"
}

package() {
	local arch=${1#linux-} number=${version#v}
	DEB_ARCH=${arch/armv7/arm7} DEB_BINARY=$2 DEB_VERSION=${number//-/\~} \
		DEB_MAINTAINER=${MAINTAINER:-edgepost maintainers <maintainers@edgepost.invalid>} \
		"$nfpm" package --config internal/dist/deb/nfpm.yaml --packager deb --target dist/
}

if [[ $1 == --sizes ]]; then
	version=v0.0.0 scratch=$(mktemp -d)
	trap 'rm -rf "$scratch"' EXIT
	for target in $targets; do
		build_both "$target" "$scratch/edgepost-$target"
	done
	exit
fi

version=${VERSION:-$(describe)} || true
if [[ ! $version =~ ^v[0-9][0-9A-Za-z.+-]*$ ]]; then
	echo "\"$version\" is not a version: give one, as in make dist VERSION=v1.2.0" >&2
	exit 1
fi
# Dates in the packages are the commit's, so that a second build is the same.
export SOURCE_DATE_EPOCH=${SOURCE_DATE_EPOCH:-$(git log -1 --format=%ct 2>/dev/null || date +%s)}

rm -rf dist
mkdir dist
notices >dist/NOTICES.txt
for target in $targets; do
	binary=dist/edgepost-$target
	build_both "$target" "$binary"
	[[ $target != linux-* ]] || package "$target" "$binary"
done

cd dist
files=(*)
sum=(sha256sum)
command -v sha256sum >/dev/null || sum=(shasum -a 256)
"${sum[@]}" "${files[@]}" >SHA256SUMS
