#include "broker/ctl/commands.h"
#include "broker/ctl/resources.h"
#include "broker/ctl/steps.h"
#include "broker/ctl/views.h"

const struct command CLUSTER_COMMANDS[] = {
    {
        .name = "status",
        .summary = "say whether the cluster is healthy, and what to do if not",
        .details = "Also says how many more nodes it can lose. Exits with 6 unless it is healthy.",
        .example = "status --wait --timeout 2min",
        .options = OPTION_BIT(OPTION_WAIT),
        .run = view_status,
    },
    {
        .name = "members",
        .summary = "list the nodes",
        .details = "A member is alive, suspect (silent for a moment), dead or draining.\n"
                   "REPLICAS and LEADERS count the shards that it holds and leads.",
        .example = "members --json",
        .run = view_members,
    },
    {
        .name = "shards",
        .summary = "list the Raft groups, and where their replicas are",
        .details = "A shard holds many queues. Its HOME leads it whenever it can. JOINING and\n"
                   "LEAVING are the replicas that are on the move.",
        .example = "shards",
        .run = view_shards,
    },
    {
        .name = "member add",
        .operands = "ADDRESS",
        .summary = "take in an empty lone node",
        .details = "ADDRESS is the node's peer address, and it must have the cluster's secret.\n"
                   "Returns once it holds its share of the replicas. A node that is started with\n"
                   "a member among its seeds joins by itself, and does not need this.",
        .example = "member add 10.0.0.4:25672",
        .options = OPTION_BIT(OPTION_NO_WAIT),
        .run = step_add,
    },
    {
        .name = "member remove",
        .operands = "NAME",
        .summary = "move a node's replicas elsewhere, and take it off the list",
        .details = "The node may be alive or dead. Refused if that would cost a majority or the\n"
                   "last copy of a queue. 'member resume' calls off a removal under way.",
        .example = "member remove n3",
        .options = OPTION_BIT(OPTION_NO_WAIT),
        .run = step_remove,
        .choices = "/api/members",
    },
    {
        .name = "member drain",
        .operands = "NAME",
        .summary = "make a node safe to stop",
        .details = "The node closes its clients, takes no new ones and hands over what it leads.\n"
                   "It keeps its replicas. A restart ends the drain, as does 'member resume'.",
        .example = "member drain n1",
        .options = OPTION_BIT(OPTION_NO_WAIT),
        .run = step_drain,
        .choices = "/api/members",
    },
    {
        .name = "member resume",
        .operands = "NAME",
        .summary = "end a drain, or call off a removal",
        .details = "Returns once the node takes clients and leads its shards again.",
        .example = "member resume n1",
        .options = OPTION_BIT(OPTION_NO_WAIT),
        .run = step_resume,
        .choices = "/api/members",
    },
    {
        .name = "rebalance",
        .summary = "spread replicas and leaders evenly over nodes and zones",
        .details = "Clients stay connected. Returns once nothing is left to move.",
        .example = "rebalance --timeout 1h",
        .options = OPTION_BIT(OPTION_NO_WAIT),
        .run = step_rebalance,
    },
    {
        .name = "recover",
        .summary = "go on from the survivors when a majority is gone for good",
        .details = "By itself it only says what would be lost, changes nothing, and exits with 6\n"
                   "if a majority is lost. With --accept-data-loss it removes the dead members\n"
                   "and goes on from the surviving copies, which may lack confirmed messages.\n"
                   "Make sure first that the dead are not merely cut off.",
        .example = "recover --url http://10.0.0.1:15672",
        .options = OPTION_BIT(OPTION_ACCEPT_DATA_LOSS) | OPTION_BIT(OPTION_NO_WAIT),
        .run = step_recover,
    },
    {"health", "[CHECK]", "run a health check on each of the listed nodes",
     "CHECK is ready-to-serve-clients by default; or alarms, node-is-quorum-critical,\n"
     "certificate-expiration/4/weeks, port-listener/5672 and so on. Exits with 6 if one fails.",
     "health alarms", .run = view_health},
    {"overview", .summary = "show the cluster's totals and rates", SHOW("/api/overview")},
    {"nodes", .summary = "list the nodes' memory and disk space",
     LIST("/api/nodes", "name running MEMORY=mem_used LIMIT=mem_limit disk_free UPTIME_MS=uptime")},
    {"feature-flags", .summary = "list the feature flags",
     LIST("/api/feature-flags", "name state")},
    {"cluster name", .summary = "show the cluster's name", SHOW("/api/cluster-name")},
    {"cluster rename", "NAME", "give the cluster a name", .example = "cluster rename production",
     PUT("/api/cluster-name", "{'name':''}")},
    {"api", "METHOD PATH [FILE]", "send any request to the HTTP API",
     "FILE holds the JSON body; - is the standard input. Names in PATH are percent-encoded.",
     "api GET /api/global-parameters", .run = resource_call},
    {},
};
