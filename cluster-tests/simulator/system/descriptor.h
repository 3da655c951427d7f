/* cluster-tests/simulator/system/descriptor.h: a process's file descriptors. */
#pragma once
#include "cluster-tests/simulator/system/host.h"

struct descriptor;

/* Any may be nullptr. Results are those of the system calls. */
struct descriptor_ops {
    ssize_t (*read)(struct descriptor *d, void *to, size_t len);
    ssize_t (*write)(struct descriptor *d, struct bytes bytes);
    short (*poll)(struct descriptor *d); /* EV_READ and EV_WRITE. */
    void (*close)(struct descriptor *d);
};

struct descriptor {
    const struct descriptor_ops *ops;
};

int descriptor_add(struct descriptor *d);
/* A number that is not open, or not of the kind `ops` if that is given, fails the seed. */
struct descriptor *descriptor_get(int fd, const struct descriptor_ops *ops);
void descriptors_close_all(struct process *process);
/* Sets errno and returns -1. */
int fail_with(int error);

/* An eventfd or a signalfd. */
struct counter;
void counter_add(struct counter *counter);
