/* broker/settings_loader.h: shared by the readers of flags, variables and the settings file. */
#pragma once
#include "broker/settings.h"

enum { MAX_SETTINGS = 64, MAX_KEY_BYTES = 64 };

enum kind { TEXT, SECRET, SECRET_FILE, CHOICE, ADDRESS, ADDRESSES, COUNT, SIZE, DURATION, BOOLEAN };

struct setting {
    const char *key, *placeholder;
    enum kind kind;
    size_t offset, size;
    const char *fallback; /* nullptr if the table cannot state one. */
    const char *help;
    const char *min, *max; /* Of an amount, spelled as a value is. */
};

struct loader {
    struct settings settings;
    char *error; /* Empty until something is refused. */
    char source[SETTINGS_ERROR_SIZE / 2];
    const char *path;
    bool given[MAX_SETTINGS]; /* By the source that is being read. */
};

/* Names where the next values come from, for any error about them. */
#define SET_SOURCE(loader, ...) snprintf((loader)->source, sizeof(loader)->source, __VA_ARGS__)

/* nullptr if that is no spelling of a key. */
const struct setting *setting_find(const char *text, size_t len);
/* Below MAX_SETTINGS. */
size_t setting_number(const struct setting *s);

/* Each returns false once `error` is set. */
[[gnu::format(printf, 2, 3)]]
bool loader_refuse(struct loader *l, const char *format, ...);
bool loader_assign(struct loader *l, const struct setting *s, const char *value);
bool loader_read_file(struct loader *l);
