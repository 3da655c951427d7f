/* broker/cluster/cluster.h: this node's part in the cluster: its replicas, its links to every
 * group, and what it knows of its peers. Protocol front ends reach queues through here. */
#pragma once
#include "broker/catalog/catalog.h"
#include "broker/replica/link.h"

struct cluster;

/* Opens the node's identity and log, and recovers its replicas. Fills in the rest of `ctx`, but
 * for `peers`, which must be there before the first turn. */
struct cluster *cluster_new(struct context *ctx, int wake_fd);
/* Closes the log and the store too. */
void cluster_free(struct cluster *c);
uint64_t cluster_uid(const struct cluster *c);
struct peer_handlers cluster_peer_handlers(struct cluster *c);

/* A turn is cluster_apply, the front ends' work, then cluster_flush. */
void cluster_apply(struct cluster *c);
void cluster_flush(struct cluster *c);
/* Every HEARTBEAT_MS. */
void cluster_tick(struct cluster *c, uint64_t free_disk_bytes);
/* When the next turn is due if nothing happens. */
uint64_t cluster_deadline_ms(const struct cluster *c);

/* Every group has answered, and the node may route. */
bool cluster_is_ready(const struct cluster *c);
/* Starts to hand over leadership. */
void cluster_leave(struct cluster *c);
/* It leads nothing that another could, and all it sent has been applied. */
bool cluster_has_left(const struct cluster *c);

/* Whether our catalog has every change that any node has answered. Only then may it be read. */
bool cluster_can_route(const struct cluster *c);
struct catalog *cluster_catalog(const struct cluster *c);
/* Every node that may route has applied the catalog up to this version. */
uint64_t cluster_visible_version(const struct cluster *c);
/* NULL past the last group. */
struct link *cluster_link(const struct cluster *c, uint32_t group);
/* Where a connection's new queues go. Those of one connection share a shard, so that a message
 * for several of them is logged once. */
uint32_t cluster_place_queue(const struct cluster *c, uint64_t connection);
/* Some node is low on disk, so publishers must wait. */
bool cluster_has_alarm(const struct cluster *c);
uint64_t cluster_id(const struct cluster *c);

/* Direct replies bypass the log, and are lost if the consumer or the way to it is gone. */
void cluster_send_reply(struct cluster *c, uint64_t endpoint, uint64_t token, struct bytes message);
/* Answers `asker` with PRESENT or ABSENT, perhaps before it returns, and perhaps never. */
void cluster_ask_reply_consumer(struct cluster *c, uint64_t endpoint, uint64_t token,
                                uint64_t asker);
