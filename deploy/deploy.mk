# Installing and packaging. See docs/install.md.

PREFIX ?= /usr/local
SYSCONFDIR ?= $(if $(filter /usr /usr/local,$(PREFIX)),/etc,$(PREFIX)/etc)
UNITDIR ?= $(PREFIX)/lib/systemd/system
VERSION := $(shell sed -n 's/.*TERCET_VERSION "\(.*\)"/\1/p' broker/version.h)

# Each is SOURCE:DESTINATION.
PROGRAMS_INSTALLED = $(BUILD)/tercetd:$(PREFIX)/bin/tercetd $(BUILD)/tercetctl:$(PREFIX)/bin/tercetctl
FILES_INSTALLED = \
    $(BUILD)/tercetd.1:$(PREFIX)/share/man/man1/tercetd.1 \
    $(BUILD)/tercetctl.1:$(PREFIX)/share/man/man1/tercetctl.1 \
    deploy/tercetctl.bash:$(PREFIX)/share/bash-completion/completions/tercetctl \
    deploy/prometheus/alerts.yml:$(PREFIX)/share/doc/tercet/alerts.yml \
    $(foreach page,$(wildcard docs/*.md),$(page):$(PREFIX)/share/doc/tercet/$(notdir $(page)))
TEMPLATES_INSTALLED = \
    deploy/systemd/tercet.service:$(UNITDIR)/tercet.service \
    deploy/systemd/sysusers.conf:$(PREFIX)/lib/sysusers.d/tercet.conf \
    deploy/systemd/tmpfiles.conf:$(PREFIX)/lib/tmpfiles.d/tercet.conf
SETTINGS_INSTALLED = $(DESTDIR)$(SYSCONFDIR)/tercet/tercet.ini
from = $(firstword $(subst :, ,$(1)))
to = '$(DESTDIR)$(lastword $(subst :, ,$(1)))'
install_each = $(foreach pair,$(2),install -D -m $(1) $(call from,$(pair)) $(call to,$(pair)) &&) true

.PHONY: install uninstall manuals deb test-install

manuals: $(BUILD)/tercetd.1 $(BUILD)/tercetctl.1

$(BUILD)/tercetd.1: SUMMARY = run one node of the Tercet AMQP broker
$(BUILD)/tercetctl.1: SUMMARY = inspect and change a Tercet cluster
$(BUILD)/tercetd.1 $(BUILD)/tercetctl.1: %.1: %
	help2man --no-info --name='$(SUMMARY)' --output=$@ $<

# The settings hold secrets, so they start out private, and are never overwritten or removed.
install: all manuals
	@$(call install_each,755,$(PROGRAMS_INSTALLED))
	@$(call install_each,644,$(FILES_INSTALLED) $(TEMPLATES_INSTALLED))
	@sed -i 's|/usr/bin/tercetd|$(PREFIX)/bin/tercetd|; s|/etc/tercet|$(SYSCONFDIR)/tercet|' \
	    $(foreach pair,$(TEMPLATES_INSTALLED),$(call to,$(pair)))
	@test -e '$(SETTINGS_INSTALLED)' || install -D -m 640 deploy/tercet.ini '$(SETTINGS_INSTALLED)'
	@echo 'Installed in $(DESTDIR)$(PREFIX). The settings are in $(SETTINGS_INSTALLED).'

uninstall:
	@rm -f $(foreach pair,$(PROGRAMS_INSTALLED) $(FILES_INSTALLED) $(TEMPLATES_INSTALLED),$(call to,$(pair)))
	@rm -df '$(DESTDIR)$(PREFIX)/share/doc/tercet'
	@echo 'Uninstalled. The settings and the data have been left where they are.'

# The package holds the programs that `make` built, so what ships is what was tested.
DEB_VERSION ?= $(VERSION)
DEB_FOLDER = $(BUILD)/deb/tercet
deb:
	@deploy/install-packages build package
	@$(MAKE) all manuals
	@rm -rf $(BUILD)/deb $(BUILD)/tercet_*.deb
	@mkdir -p $(DEB_FOLDER)
	@cp -r deploy/debian $(DEB_FOLDER)
	@printf 'tercet (%s) stable; urgency=medium\n\n  * See changelog.md.\n\n -- %s  %s\n' \
	    '$(DEB_VERSION)' "$$(sed -n 's/^Maintainer: //p' deploy/debian/control)" "$$(date -R)" \
	    >$(DEB_FOLDER)/debian/changelog
	cd $(DEB_FOLDER) && MAKEFLAGS= TERCET_SOURCE='$(CURDIR)' TERCET_BUILD='$(BUILD)' \
	    dpkg-buildpackage --build=binary --no-sign
	@mv $(BUILD)/deb/*.deb $(BUILD)

test-install:
	@deploy/install-packages build test package install-test
	@$(MAKE) deb
	$(PYTHON) -m pytest cluster-tests/installs/test_*.py $(PYTEST_ARGS)
