/* broker/admin/page.h: the files of web/, which the Makefile builds into the program. */
#pragma once

struct page_file {
    const char *name, *content;
};

/* Ends with an empty one. */
extern const struct page_file PAGE_FILES[];
