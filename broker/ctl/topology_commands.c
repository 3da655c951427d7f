/* Queues, exchanges, bindings and policies; and the clients that use them. */
#include "broker/ctl/resources.h"
#include "broker/ctl/views.h"

#define QUEUE "/api/queues/{vhost}/{}"
#define EXCHANGE "/api/exchanges/{vhost}/{}"
#define QUEUE_BINDINGS "/api/bindings/{vhost}/e/{}/q/{}"
#define EXCHANGE_BINDINGS "/api/bindings/{vhost}/e/{}/e/{}"
#define BINDING_FORM "{'routing_key':'', 'arguments':{}}"
#define POLICY_COLUMNS "name vhost pattern apply-to priority definition"

const struct command TOPOLOGY_COMMANDS[] = {
    {"queues", .summary = "list the queues",
     .details = "A queue is down, and has no counts, while its shard has no leader.",
     .example = "queues --vhost /", .run = view_queues},
    {"leader", "QUEUE", "name the node that leads a queue",
     "With --json, also gives that node's AMQP address. Exits with 6 if the queue\nhas no leader "
     "now.",
     "leader orders", .run = view_leader, .choices = QUEUE_NAMES},
    {"queue show", "NAME", "show all about a queue", .example = "queue show orders",
     .choices = QUEUE_NAMES, SHOW(QUEUE)},
    {"queue declare", "NAME [KEY=VALUE...]", "make a queue",
     .example = "queue declare orders x-max-length=100000",
     PUT(QUEUE, "{'durable':true, 'auto_delete':false, 'arguments':{}}")},
    {"queue purge", "NAME", "drop the messages that no consumer holds",
     .example = "queue purge orders", .choices = QUEUE_NAMES, DELETE(QUEUE "/contents")},
    {"queue delete", "NAME", "delete a queue with its messages",
     .example = "queue delete orders --if-empty",
     .options = OPTION_BIT(OPTION_IF_EMPTY) | OPTION_BIT(OPTION_IF_UNUSED), .choices = QUEUE_NAMES,
     DELETE(QUEUE)},
    {"exchanges", .summary = "list the exchanges",
     LIST("/api/exchanges{/}", "name vhost type durable arguments? policy?")},
    {"exchange show", "NAME", "show all about an exchange", .example = "exchange show events",
     .choices = EXCHANGE_NAMES, SHOW(EXCHANGE)},
    {"exchange declare", "NAME TYPE [KEY=VALUE...]", "make an exchange",
     .example = "exchange declare events topic alternate-exchange=lost",
     PUT(EXCHANGE,
         "{'type':'', 'durable':true, 'auto_delete':false, 'internal':false, 'arguments':{}}")},
    {"exchange delete", "NAME", "delete an exchange with its bindings",
     .example = "exchange delete events", .options = OPTION_BIT(OPTION_IF_UNUSED),
     .choices = EXCHANGE_NAMES, DELETE(EXCHANGE)},
    {"bindings", .summary = "list the bindings",
     LIST("/api/bindings{/}",
          "vhost source destination KIND=destination_type routing_key arguments?")},
    {"bind", "EXCHANGE QUEUE ROUTING_KEY [KEY=VALUE...]", "bind a queue to an exchange",
     .example = "bind events orders 'order.#'", .choices = EXCHANGE_NAMES,
     POST(QUEUE_BINDINGS, BINDING_FORM)},
    {"unbind", "EXCHANGE QUEUE ROUTING_KEY [KEY=VALUE...]", "unbind a queue from an exchange",
     .example = "unbind events orders 'order.#'", .run = resource_unbind, .choices = EXCHANGE_NAMES,
     .path = QUEUE_BINDINGS, .form = BINDING_FORM},
    {"exchange bind", "SOURCE DESTINATION ROUTING_KEY [KEY=VALUE...]",
     "bind an exchange to another", .example = "exchange bind events audit '#'",
     .choices = EXCHANGE_NAMES, POST(EXCHANGE_BINDINGS, BINDING_FORM)},
    {"exchange unbind", "SOURCE DESTINATION ROUTING_KEY [KEY=VALUE...]",
     "unbind an exchange from another", .example = "exchange unbind events audit '#'",
     .run = resource_unbind, .choices = EXCHANGE_NAMES, .path = EXCHANGE_BINDINGS,
     .form = BINDING_FORM},
    {"policies", .summary = "list the policies", LIST("/api/policies{/}", POLICY_COLUMNS)},
    {"policy set", "NAME PATTERN [KEY=VALUE...]", "make or replace a policy",
     .example = "policy set short '^tmp\\.' message-ttl=60000 apply-to=queues",
     .choices = "/api/policies/{vhost}",
     PUT("/api/policies/{vhost}/{}",
         "{'pattern':'', 'priority':0, 'apply-to':'all', 'definition':{}}")},
    {"policy clear", "NAME", "delete a policy", .example = "policy clear short",
     .choices = "/api/policies/{vhost}", DELETE("/api/policies/{vhost}/{}")},
    {"operator-policies", .summary = "list the limits that no policy can lift",
     LIST("/api/operator-policies{/}", POLICY_COLUMNS)},
    {"operator-policy set", "NAME PATTERN [KEY=VALUE...]", "make or replace an operator policy",
     .example = "operator-policy set cap '.*' max-length=1000000",
     .choices = "/api/operator-policies/{vhost}",
     PUT("/api/operator-policies/{vhost}/{}",
         "{'pattern':'', 'priority':0, 'apply-to':'queues', 'definition':{}}")},
    {"operator-policy clear", "NAME", "delete an operator policy",
     .example = "operator-policy clear cap", .choices = "/api/operator-policies/{vhost}",
     DELETE("/api/operator-policies/{vhost}/{}")},
    {},
};

const struct command CLIENT_COMMANDS[] = {
    {"connections", .summary = "list the clients' connections",
     LIST("/api{/vhosts/}/connections",
          "name CLIENT=user_provided_name? user vhost node state channels TLS=ssl")},
    {"connection show", "NAME", "show all about a connection",
     .example = "connection show '10.0.0.9:40636 -> 10.0.0.1:5672'",
     .choices = "/api/connections?columns=name", SHOW("/api/connections/{}")},
    {"connection close", "NAME", "close a connection",
     .example = "connection close '10.0.0.9:40636 -> 10.0.0.1:5672'",
     .choices = "/api/connections?columns=name", DELETE("/api/connections/{}")},
    {"channels", .summary = "list the channels",
     LIST("/api{/vhosts/}/channels",
          "name user vhost CONSUMERS=consumer_count PREFETCH=prefetch_count "
          "UNACKED=messages_unacknowledged UNCONFIRMED=messages_unconfirmed")},
    {"consumers", .summary = "list the consumers",
     LIST("/api/consumers{/}",
          "QUEUE=queue.name VHOST=queue.vhost TAG=consumer_tag PREFETCH=prefetch_count "
          "ACKS=ack_required active CHANNEL=channel_details.name")},
    {},
};
