# The HTTP API under other projects' tools. Included by the Makefile.

.PHONY: test-tools

# Unpacked and not installed, which would start a RabbitMQ.
$(BUILD)/tools/unpacked:
	@deploy/install-packages build test tools-test
	rm -rf $(@D) && mkdir -p $(@D)
	cd $(@D) && apt-get download -qq rabbitmq-server ansible ansible-core
	cd $(@D) && for deb in *.deb; do dpkg-deb --fsys-tarfile $$deb; done | \
	    tar --extract --ignore-zeros --wildcards ./usr/bin '*/dist-packages/ansible/*' \
	        '*/ansible_collections/community/rabbitmq/*'
	touch $@

test-tools: $(BUILD)/tools/unpacked
	@$(MAKE) all
	TOOLS_ROOT=$(abspath $(<D)) $(PYTHON) -m pytest cluster-tests/tools $(PYTEST_ARGS)
