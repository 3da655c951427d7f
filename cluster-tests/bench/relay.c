/* Carries loopback connections from one port to another, and holds every byte for a while in each
 * direction, as a network would. Many kernels are built without netem.
 *
 *     relay DELAY_US FROM_PORT TO_PORT */
#include "proto/base.h"
#include "proto/clock.h"

#include <arpa/inet.h>
#include <err.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <pthread.h>
#include <sys/prctl.h>
#include <sys/queue.h>
#include <unistd.h>

enum { CHUNK_BYTES = 256 * KIB };

struct chunk {
    STAILQ_ENTRY(chunk) link;
    uint64_t due_us;
    ssize_t len;
    uint8_t data[CHUNK_BYTES];
};

STAILQ_HEAD(chunks, chunk);

struct lane {
    int from, to;
    uint64_t delay_us;
};

static bool take(const struct lane *lane, struct chunks *held)
{
    struct chunk *chunk = must_realloc(nullptr, sizeof *chunk);
    chunk->len = read(lane->from, chunk->data, sizeof chunk->data);
    chunk->due_us = monotonic_us() + lane->delay_us;
    STAILQ_INSERT_TAIL(held, chunk, link);
    return chunk->len > 0;
}

static void *carry(void *arg)
{
    struct lane *lane = arg;
    struct chunks held = STAILQ_HEAD_INITIALIZER(held);
    for (bool is_open = true; is_open || !STAILQ_EMPTY(&held);) {
        struct chunk *first = STAILQ_FIRST(&held);
        uint64_t now_us = monotonic_us();
        if (first && first->due_us <= now_us) {
            if (first->len > 0)
                send(lane->to, first->data, (size_t)first->len, MSG_NOSIGNAL);
            STAILQ_REMOVE_HEAD(&held, link);
            free(first);
            continue;
        }
        struct timespec wait = {.tv_nsec = first ? (long)(first->due_us - now_us) * 1000 : 0};
        if (ppoll(&(struct pollfd){lane->from, POLLIN, 0}, is_open, first ? &wait : nullptr,
                  nullptr) > 0)
            is_open = take(lane, &held);
    }
    shutdown(lane->to, SHUT_RDWR);
    close(lane->from);
    close(lane->to);
    free(lane);
    return nullptr;
}

static void start_lane(int from, int to, uint64_t delay_us)
{
    struct lane *lane = NEW(struct lane);
    *lane = (struct lane){dup(from), dup(to), delay_us};
    setsockopt(to, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    pthread_t thread;
    INVARIANT(pthread_create(&thread, nullptr, carry, lane) == 0 && pthread_detach(thread) == 0);
}

static struct sockaddr_in loopback(const char *port)
{
    return (struct sockaddr_in){AF_INET, htons((uint16_t)strtoul(port, nullptr, 10)),
                                .sin_addr = {htonl(INADDR_LOOPBACK)}};
}

static int new_socket(void)
{
    int fd = socket(AF_INET, SOCK_STREAM, 0);
    if (fd < 0)
        err(EXIT_FAILURE, "cannot make a socket");
    return fd;
}

int main(int argc, char **argv)
{
    uint64_t delay_us = argc == 4 ? strtoull(argv[1], nullptr, 10) : UINT64_MAX;
    if (delay_us >= 1000000)
        errx(2, "usage: relay DELAY_US FROM_PORT TO_PORT, with a delay below a second");
    struct sockaddr_in from = loopback(argv[2]), to = loopback(argv[3]);
    int listener = new_socket();
    setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
    if (bind(listener, (struct sockaddr *)&from, sizeof from) != 0 ||
        listen(listener, SOMAXCONN) != 0)
        err(EXIT_FAILURE, "cannot listen on port %s", argv[2]);
    prctl(PR_SET_TIMERSLACK, 1);
    for (int near; (near = accept(listener, nullptr, nullptr)) >= 0;) {
        int far = new_socket();
        if (connect(far, (struct sockaddr *)&to, sizeof to) == 0) {
            start_lane(near, far, delay_us);
            start_lane(far, near, delay_us);
        }
        close(near);
        close(far);
    }
    err(EXIT_FAILURE, "cannot accept");
}
