#include "broker/ctl/backup.h"
#include "broker/ctl/messages.h"
#include "broker/ctl/resources.h"

const struct command MESSAGE_COMMANDS[] = {
    {"publish", "ROUTING_KEY [KEY=VALUE...]", "publish a message, and wait for its confirm",
     "Without --exchange, ROUTING_KEY is the name of a queue. Without payload=, the body is\n"
     "the standard input. Exits with 5 if the message reaches no queue.",
     "publish orders content_type=application/json < order.json", OPTION_BIT(OPTION_EXCHANGE),
     messages_publish, QUEUE_NAMES,
     .form =
         "{'routing_key':'', 'payload':'', 'delivery_mode':2, 'priority':null, 'expiration':'',"
         "'content_type':'', 'content_encoding':'', 'message_id':'', 'correlation_id':'',"
         "'reply_to':'', 'timestamp':null, 'type':'', 'user_id':'', 'app_id':'', 'headers':{}}"},
    {"get", "QUEUE", "show a queue's first message, or more",
     "Without --ack it only looks, so no consumer can tell, and it shows unacked messages too.\n"
     "With --ack they are gone before they are printed. Exits with 5 if there are none.",
     "get orders --count 10",
     OPTION_BIT(OPTION_MESSAGES) | OPTION_BIT(OPTION_ACK) | OPTION_BIT(OPTION_RAW), messages_get,
     .choices = QUEUE_NAMES},
    {"requeue", "QUEUE", "move dead letters back to where they died",
     "QUEUE is the one that holds them. Each leaves it only once its copy is safe, so an\n"
     "interruption loses none. Those that cannot be moved stay, and it then exits with 4.",
     "requeue orders.dead --count 100", OPTION_BIT(OPTION_MESSAGES) | OPTION_BIT(OPTION_TO),
     messages_requeue, .choices = QUEUE_NAMES},
    {"definitions export", "[FILE]", "save all but the messages, as RabbitMQ does",
     "With --vhost, only what is in that one. FILE must be new, and is private to you, as it\n"
     "holds the hashes of passwords. Without one it writes to the standard output.",
     "definitions export definitions.json", .run = definitions_export},
    {"definitions import", "FILE", "add what Tercet or RabbitMQ has exported",
     "All or nothing. With --vhost, it all goes into that one. FILE may be - for the standard "
     "input.",
     "definitions import definitions.json", .run = definitions_import},
    {"backup", "FILE", "save the definitions and every message",
     "No client is disturbed. FILE must be new, and is private to you; - is the standard output.",
     "backup monday.tercet", .run = backup_save},
    {"restore", "FILE", "add a backup to the cluster",
     "Nothing changes unless the whole file is sound, and the queues that it fills are empty.",
     "restore monday.tercet", OPTION_BIT(OPTION_APPEND) | OPTION_BIT(OPTION_DRY_RUN),
     .run = backup_restore},
    {},
};
