/* broker/admin/exposition.h: writing an answer in Prometheus's text format. */
#pragma once
#include "broker/admin/request.h"
#include "broker/histogram.h"

struct label {
    const char *name;
    struct bytes value;
};

#define LABELS(...) ((const struct label[]){__VA_ARGS__, {}})
#define LABEL(name, text) ((struct label){name, bytes_of_string(text)})

/* Comes before the samples of a name. One that ends in _total is a counter, and others gauges. */
void expose_family(struct request *r, const char *name, const char *help);
/* `labels` may be nullptr. */
void expose_sample(struct request *r, const char *name, const struct label *labels, uint64_t value);
/* These write a whole family. */
void expose(struct request *r, const char *name, const struct label *labels, uint64_t value,
            const char *help);
/* `per_unit` of the scale's values make one of the unit in the name. */
void expose_histogram(struct request *r, const char *name, const struct histogram *h,
                      const uint64_t *scale, double per_unit, const char *help);
