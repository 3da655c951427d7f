#include "broker/node.h"

#include "broker/admin/admin.h"
#include "broker/logger.h"
#include "broker/login.h"
#include "broker/net/clients.h"
#include "broker/net/handshakes.h"
#include "broker/process.h"
#include "broker/store/data_dir.h"
#include "broker/version.h"

#include <signal.h>
#include <sys/eventfd.h>
#include <sys/signalfd.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

enum { LEAVE_TIMEOUT_MS = 2000, START_PATIENCE_MS = 10 * 1000 };

struct node {
    struct context ctx;
    struct loop *loop;
    struct cluster *cluster;
    struct server *server;
    struct clients *clients;
    struct admin *admin;
    int dir_fd, wake_fd, signal_fd;
    uint64_t next_tick_ms, started_ms;
    const char *status;  /* As last told to systemd. */
    uint64_t stop_by_ms; /* 0 until asked to stop. */
    bool ready, signalled, takes_clients;
};

static void on_wake(evutil_socket_t fd, short, void *context)
{
    struct node *node = context;
    eventfd_read(fd, &(eventfd_t){});
    loop_read_clocks(node->loop);
    log_collect(node->ctx.log);
    store_collect(node->ctx.store);
    peers_collect(node->ctx.peers);
    if (node->loop->handshakes)
        handshakes_collect(node->loop->handshakes);
    logins_collect(node->ctx.logins);
}

static void set_taking_clients(struct node *node, bool taking, const char *reason)
{
    clients_set_accepting(node->clients, taking);
    if (node->takes_clients && !taking)
        server_close_all(node->server, reason);
    node->takes_clients = taking;
}

static void begin_stopping(struct node *node, uint64_t within_ms)
{
    node->stop_by_ms = node->ctx.now_ms + within_ms;
    set_taking_clients(node, false, "shutdown");
    cluster_leave(node->cluster);
}

static void reload(const struct node *node)
{
    if (node->loop->handshakes)
        renewal_request(handshakes_renewal(node->loop->handshakes));
    else
        log_info("SIGHUP rereads only the TLS certificate, and this node has none");
}

static void on_signal(evutil_socket_t fd, short, void *context)
{
    struct node *node = context;
    struct signalfd_siginfo signal;
    if (read(fd, &signal, sizeof signal) != sizeof signal || node->signalled)
        return;
    loop_read_clocks(node->loop);
    if (signal.ssi_signo == SIGHUP) {
        reload(node);
        return;
    }
    sd_notify(false, "STOPPING=1\nSTATUS=Stopping");
    log_info("stopping on SIG%s", sigabbrev_np((int)signal.ssi_signo));
    node->signalled = true;
    process_note_stopping();
    begin_stopping(node, LEAVE_TIMEOUT_MS);
}

/* The start waits for the cluster, so that nodes that are restarted in turn keep their majority.
 * But not for long, or nodes that are started in turn would each wait for the next. */
static void tell_systemd(struct node *node)
{
    static const char SERVING[] = "Serving clients", DRAINED[] = "Drained or removed",
                      WAITING[] = "Waiting for other nodes; the log says why";
    const char *status = !cluster_takes_clients(node->cluster)             ? DRAINED
                         : node->ready && cluster_can_route(node->cluster) ? SERVING
                                                                           : WAITING;
    bool is_early = !node->status && node->ctx.now_ms < node->started_ms + START_PATIENCE_MS;
    if (status == node->status || node->stop_by_ms || (status != SERVING && is_early))
        return;
    node->status = status;
    sd_notifyf(false, "READY=1\nSTATUS=%s", status);
}

static void tick(struct node *node)
{
    const struct settings *settings = node->ctx.settings;
    /* With Raft's heartbeats, so that they share a turn and a packet. */
    node->next_tick_ms = roundup(node->ctx.now_ms + 1, HEARTBEAT_MS);
    peers_tick(node->ctx.peers, node->ctx.now_ms);
    cluster_tick(node->cluster, (struct node_readings){data_dir_free_bytes(settings->data_dir),
                                                       clients_count(node->clients)});
    if (!node->stop_by_ms && cluster_fate(node->cluster) != FATE_RUN)
        begin_stopping(node, 0);
    if (!node->stop_by_ms)
        set_taking_clients(
            node, cluster_takes_clients(node->cluster) && !cluster_is_preloading(node->cluster),
            "maintenance");
    if (node->loop->handshakes)
        handshakes_tick(node->loop->handshakes);
    admin_tick(node->admin);
    server_tick(node->server);
    spares_age(node->ctx.spares, node->ctx.now_ms);
    if (!node->ready && !node->stop_by_ms && cluster_is_ready(node->cluster)) {
        node->ready = true;
        log_info("ready: %s serves AMQP on %s:%u", settings->name, settings->amqp_listen.host,
                 settings->amqp_listen.port);
    }
    tell_systemd(node);
}

static void work(struct node *node)
{
    cluster_apply(node->cluster);
    logins_advance(node->ctx.logins);
    server_advance(node->server);
    admin_advance(node->admin);
    cluster_flush(node->cluster);
    /* New entries are what everything waits for. Otherwise a client's answer is the more urgent. */
    bool has_entries = log_wants_flush(node->ctx.log);
    if (has_entries)
        peers_flush(node->ctx.peers);
    clients_flush(node->clients);
    if (!has_entries)
        peers_flush(node->ctx.peers);
}

/* Gathers work, sends it to the followers, syncs it meanwhile, and then answers. */
static void take_turn(struct node *node)
{
    struct context *ctx = &node->ctx;
    uint64_t deadline_ms = MIN(ctx->wake_ms, cluster_deadline_ms(node->cluster));
    loop_wait(node->loop, log_wants_flush(ctx->log) ? 0 : deadline_ms);
    peers_reap(ctx->peers);
    if (ctx->now_ms >= node->next_tick_ms)
        tick(node);
    ctx->wake_ms = node->next_tick_ms;
    server_advance(node->server); /* Acks that have just come make room for deliveries. */
    work(node);
    if (!log_wants_flush(ctx->log))
        return;
    log_flush(ctx->log);
    loop_read_clocks(node->loop);
    work(node);
}

/* Before any thread starts, so that all of them inherit the mask. */
static int catch_signals(void)
{
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGTERM);
    sigaddset(&signals, SIGINT);
    sigaddset(&signals, SIGHUP);
    sigprocmask(SIG_BLOCK, &signals, nullptr);
    signal(SIGPIPE, SIG_IGN);
    return signalfd(-1, &signals, SFD_NONBLOCK | SFD_CLOEXEC);
}

static struct event *watch(struct node *node, int fd, event_callback_fn callback)
{
    INVARIANT(fd >= 0);
    struct event *event = event_new(node->loop->base, fd, EV_READ | EV_PERSIST, callback, node);
    loop_watch(event, true);
    return event;
}

/* Returns whether to run again. */
static bool run_once(const struct settings *settings)
{
    struct node node = {
        .ctx.settings = settings, .signal_fd = catch_signals(), .takes_clients = true};
    struct context *ctx = &node.ctx;
    log_info("Tercet " TERCET_VERSION " is starting as %s, with its data in %s", settings->name,
             settings->data_dir);
    node.dir_fd = data_dir_open(settings->data_dir);
    node.wake_fd = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
    node.loop = loop_new(&ctx->now_ms, &ctx->wall_ms);
    ctx->spares = &node.loop->spares;
    struct event *wake = watch(&node, node.wake_fd, on_wake);
    struct event *signals = watch(&node, node.signal_fd, on_signal);
    if (settings->tls_cert[0])
        node.loop->handshakes = handshakes_new(node.loop, settings, node.wake_fd);
    node.cluster = cluster_new(ctx, node.loop, node.wake_fd);
    ctx->logins = logins_new(ctx, node.cluster, node.wake_fd);
    node.server = server_new(ctx, node.cluster);
    node.clients = clients_new(node.loop, settings, node.server);
    node.admin = admin_new(node.loop, ctx, node.cluster, node.server, node.wake_fd);
    set_taking_clients(&node, !cluster_is_preloading(node.cluster), "starting");
    loop_read_clocks(node.loop);
    node.started_ms = ctx->now_ms;

    while (!node.stop_by_ms || (ctx->now_ms < node.stop_by_ms && !cluster_has_left(node.cluster)))
        take_turn(&node);

    enum cluster_fate fate = cluster_fate(node.cluster);
    if (node.loop->handshakes)
        handshakes_free(node.loop->handshakes);
    admin_free(node.admin);
    clients_free(node.clients);
    server_free(node.server);
    logins_free(ctx->logins);
    cluster_free(node.cluster);
    if (fate == FATE_START_OVER)
        data_dir_start_over(settings->data_dir);
    event_free(signals);
    event_free(wake);
    loop_free(node.loop);
    close(node.signal_fd);
    close(node.wake_fd);
    close(node.dir_fd);
    return !node.signalled;
}

void node_run(const struct settings *settings)
{
    while (run_once(settings))
        continue;
    log_info("stopped");
}
