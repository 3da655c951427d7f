# The web page's part of the Makefile.

WEB = broker/admin/web
WEB_FILES := $(sort $(wildcard $(addprefix $(WEB)/*.,html css js svg)))

$(BUILD)/libtercet.a: $(BUILD)/generated/page_files.o

# The folder is a prerequisite so that a file which is gone is noticed too.
$(BUILD)/generated/page_files.c: $(WEB_FILES) $(WEB) broker/admin/page.h
	@mkdir -p $(@D)
	@{ echo '#include "broker/admin/page.h"'; echo 'const struct page_file PAGE_FILES[] = {'; \
	for file in $(WEB_FILES); do \
	    printf '{"%s", (const char[]){\n#embed "%s"\n, 0}},\n' "$${file##*/}" "$$PWD/$$file"; \
	done; echo '{}};'; } >$@

# ESLint looks for plugins beside its settings, so those are copied to where npm put them.
WEB_TOOLS = build/npm/$(WEB)
.PHONY: lint-web
lint-web: $(WEB_TOOLS)/installed
	$(WEB_TOOLS)/node_modules/.bin/tsc --project $(WEB)
	@cp $(WEB)/eslint.config.mjs $(WEB_TOOLS)
	$(WEB_TOOLS)/node_modules/.bin/eslint --config $(WEB_TOOLS)/eslint.config.mjs $(WEB) cluster-tests/rhea
