# rhea, the AMQP 1.0 client for Node.js, which Debian does not have. Included by the Makefile.

cluster-tests: build/rhea/installed

# Other builds of Node.js bring their own npm, and conflict with Debian's.
build/rhea/installed: cluster-tests/rhea/package.json
	@command -v npm >/dev/null || deploy/install-packages npm
	@mkdir -p $(@D) && cp $< $(@D)
	npm install --prefix $(@D) --ignore-scripts --no-audit --no-fund --silent
	@touch $@
