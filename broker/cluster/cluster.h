/* broker/cluster/cluster.h: this node's part in the cluster: its replicas, its links to every
 * group, and what it knows of its peers. Protocol front ends reach queues through here. */
#pragma once
#include "broker/catalog/arguments.h"
#include "broker/replica/link.h"

struct cluster;
struct loop;

/* Opens the node's identity and log, and recovers its replicas. Fills in the rest of `ctx`. */
struct cluster *cluster_new(struct context *ctx, struct loop *loop, int wake_fd);
/* Closes the log, the store and the connections to peers too. */
void cluster_free(struct cluster *c);
uint64_t cluster_uid(const struct cluster *c);

/* A turn is cluster_apply, the front ends' work, then cluster_flush. */
void cluster_apply(struct cluster *c);
void cluster_flush(struct cluster *c);

struct node_readings {
    uint64_t free_disk_bytes;
    uint32_t connections;
};

/* Every HEARTBEAT_MS. Close the clients straight afterwards unless cluster_takes_clients. */
void cluster_tick(struct cluster *c, struct node_readings readings);
/* False on a node that is drained or removed. */
bool cluster_takes_clients(const struct cluster *c);

enum cluster_fate {
    FATE_RUN,
    FATE_REOPEN,     /* The node is to close everything and start again, */
    FATE_START_OVER, /* and in this case with its data set aside. */
};

enum cluster_fate cluster_fate(const struct cluster *c);

/* When the next turn is due if nothing happens. */
uint64_t cluster_deadline_ms(const struct cluster *c);

/* The node may route, and every group has answered or has had time to. */
bool cluster_is_ready(const struct cluster *c);
/* While it preloads the setting `definitions`, it is not ready, and clients have to wait. */
bool cluster_is_preloading(const struct cluster *c);
void cluster_set_preloading(struct cluster *c, bool is_preloading);
/* Starts to hand over leadership. */
void cluster_leave(struct cluster *c);
/* It leads nothing that another could, and all it sent has been applied. */
bool cluster_has_left(const struct cluster *c);

/* Whether our catalog has every change that any node has answered. Only then may it be read. */
bool cluster_can_route(const struct cluster *c);
struct catalog *cluster_catalog(const struct cluster *c);
/* Every node that may route has applied the catalog up to this version. */
uint64_t cluster_visible_version(const struct cluster *c);
/* Every queue follows the policies of this catalog_policy_version, or later ones. */
bool cluster_policies_are_in_force(const struct cluster *c, uint64_t version);
/* nullptr past the last group. */
struct link *cluster_link(const struct cluster *c, uint32_t group);
/* Where a connection's new queues go. Those of one connection share a shard, so that a message
 * for several of them is logged once. Returns 0 while a shard is being made for it: ask again. */
uint32_t cluster_place_queue(struct cluster *c, uint64_t connection, struct queue_wishes wishes);
/* The AMQP address of the node that leads a shard, if that is another which takes clients. */
const char *cluster_redirection(const struct cluster *c, uint32_t shard);
/* The AMQP addresses of the members, as an stb_ds array. They are good for this turn. */
const char **cluster_addresses(const struct cluster *c);

/* Has the shard's leader count the queues in `question`, and tells its asker: perhaps before it
 * returns, and perhaps never. False if there is no leader to ask. */
bool cluster_ask_tally(struct cluster *c, uint32_t shard, const Pb__Tally *question);
enum {
    TALLY_READY,
    TALLY_WAITING,
    TALLY_UNACKED,
    TALLY_CONSUMERS,
    TALLY_READY_BYTES,
    TALLY_FIRST_CONSUMER,
    TALLY_COUNTS
};

/* Some node is low on disk, so publishers must wait. */
bool cluster_has_alarm(const struct cluster *c);

struct cluster_name {
    char text[32];
};

struct cluster_name cluster_name(const struct cluster *c);

/* Direct replies bypass the log, and are lost if the consumer or the way to it is gone. */
void cluster_send_reply(struct cluster *c, struct reply_address address, struct bytes message);
/* Answers `asker` with PRESENT or ABSENT, perhaps before it returns, and perhaps never. */
void cluster_ask_reply_consumer(struct cluster *c, struct reply_address address, uint64_t asker);
