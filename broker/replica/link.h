/* broker/replica/link.h: joins this node's endpoints to one Raft group, wherever its leader is.
 *
 * A turn's operations gather in one numbered batch. Batches are sent again until they have been
 * applied, and the state machine drops repeats, so a change of leader shows only as a pause.
 * Answers come from the replica on this node or, if there is none that is up to date, the leader.
 */
#pragma once
#include "broker/replica/endpoint.h"
#include "broker/replica/replica.h"

/* Whom to tell once an operation has been applied. Endpoint 0 is nobody. */
struct receipt {
    uint64_t endpoint, tag;
};

struct link *link_new(struct context *ctx, uint32_t group);
void link_free(struct link *link);
uint32_t link_group(const struct link *link);

/* Operations are applied in the order of these calls. Those of one turn are applied together. */
void link_send(struct link *link, const struct op *op);
void link_send_command(struct link *link, const ProtobufCMessage *command);
void link_settle(struct link *link, uint64_t consumer, uint64_t number, enum settlement how);
/* Sends OP_POSITION, in place of the last operation if that was for the same position. */
void link_store_position(struct link *link, uint64_t queue, uint64_t position, uint64_t offset);
void link_publish(struct link *link, const struct publish_traits *traits,
                  const struct message *message, const uint64_t *queues, size_t queue_count,
                  struct receipt receipt);
/* Asks to be told when all that has been sent so far is applied. */
void link_await(struct link *link, struct receipt receipt);

/* Stands for all that has been sent so far. */
uint64_t link_mark(const struct link *link);
bool link_has_applied(const struct link *link, uint64_t mark);
/* Whether the group has answered since the link was last lost. */
bool link_is_open(const struct link *link);
/* False while publishers should wait. Nothing else ever has to. */
bool link_has_room(const struct link *link);
/* Whether those that publish little may go on all the same. */
bool link_has_reserve(const struct link *link);
bool link_is_fed_locally(const struct link *link);

/* Has a consumer's deliveries fed again, from number `from`. */
void link_want(struct link *link, uint64_t consumer, uint64_t from);
/* Tells the replica that feeds a stream's reader what it may send. */
void link_read(struct link *link, const struct stream_window *window);

/* What the cluster tells it. */
/* The group's replica on this node, or nullptr. */
void link_set_local(struct link *link, struct replica *local);
void link_set_leader(struct link *link, uint32_t leader, uint64_t term);
void link_set_congested(struct link *link, bool congested);
void link_set_local_is_current(struct link *link, bool current);
/* The leader knew at `heard_ms`, on our clock, that this node was alive. */
void link_renew(struct link *link, uint64_t heard_ms);
void link_peer_connected(struct link *link, uint32_t node);
void link_receive_feed(struct link *link, const Pb__Feed *feed, struct bytes deliveries);

/* Closes the link with its clients, and opens a new one. */
void link_lose(struct link *link, const char *why);
/* Closes the link if it has had no answer for link-timeout. Call before writing to any client. */
void link_check_lease(struct link *link);
/* The two halves of a turn: takes in what the local replica has applied; sends the batch. */
void link_poll(struct link *link);
void link_flush(struct link *link);
