# build.sh sets the variables. Paths start at the root of the checkout.
name: edgepost
arch: ${DEB_ARCH}
version: ${DEB_VERSION}
version_schema: none
section: net
priority: optional
maintainer: ${DEB_MAINTAINER}
description: |
  transactional outbox and idempotent inbox for edge machines
  Commits messages together with local state, forwards them in order to NATS
  however long the link is down, and applies each inbound message once.
depends: [init-system-helpers]
recommends: [ca-certificates]
deb:
  predepends: [passwd]
  compression: xz
scripts:
  preinstall: internal/dist/deb/preinst
  postinstall: internal/dist/deb/postinst
  preremove: internal/dist/deb/prerm
  postremove: internal/dist/deb/postrm
contents:
  - {src: "${DEB_BINARY}", dst: /usr/bin/edgepost, expand: true, file_info: {mode: 0755}}

  - {dst: /etc/edgepost, type: dir, file_info: {mode: 0750, group: edgepost}}
  - {src: internal/dist/deb/node.toml, dst: /etc/edgepost/node.toml, type: config, file_info: &private {mode: 0640, group: edgepost}}
  - {src: internal/dist/deb/hub.toml, dst: /etc/edgepost/hub.toml, type: config, file_info: *private}

  - {src: internal/dist/deb/*.service, dst: /usr/lib/systemd/system/, file_info: &public {mode: 0644}}
  - {src: internal/dist/deb/sandbox.conf, dst: /usr/lib/systemd/system/edgepost.service.d/10-sandbox.conf, file_info: *public}
  - {src: internal/dist/deb/sandbox.conf, dst: /usr/lib/systemd/system/edgepost-hub.service.d/10-sandbox.conf, file_info: *public}

  - {src: docs/*.md, dst: /usr/share/doc/edgepost/, file_info: *public}
  - {src: docs/guides/*.md, dst: /usr/share/doc/edgepost/guides/, file_info: *public}
  - {src: docs/reference/*.md, dst: /usr/share/doc/edgepost/reference/, file_info: *public}
  - {src: docs/openapi.yaml, dst: /usr/share/doc/edgepost/openapi.yaml, file_info: *public}
  - {src: docs/page.png, dst: /usr/share/doc/edgepost/page.png, file_info: *public}
  - {src: dist/NOTICES.txt, dst: /usr/share/doc/edgepost/NOTICES.txt, file_info: *public}
