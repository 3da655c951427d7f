/* Runs each file in raft/scripts against real cores. A line is a command, then optionally `->`
 * and all of its effects, which go on over any following lines that start with `->`. Nothing
 * moves unless a command moves it. The commands are in the table at the end. */
#include "raft/cluster_testkit.h"

#include <glob.h>

enum { MAX_WORDS = 12, MAX_TEXT = 2048 };

struct script {
    struct cluster cluster;
    char *words[MAX_WORDS + 1]; /* Of the current command, ending in nullptr. */
    char effects[MAX_TEXT];
};

static const char *const type_names[] = {
    "pre-vote",  "pre-vote-reply",  "vote",        "vote-reply", "append", "append-reply",
    "heartbeat", "heartbeat-reply", "timeout-now", "snapshot",
};

[[gnu::format(printf, 2, 3)]]
static void say(struct script *s, const char *format, ...)
{
    size_t used = strlen(s->effects);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(s->effects + used, sizeof(s->effects) - used, format, arguments);
    va_end(arguments);
}

static void say_message(struct script *s, const struct raft_message *m)
{
    say(s, "n%u sends n%u %s", m->from, m->to, type_names[m->type]);
    switch (m->type) {
    case RAFT_PRE_VOTE:
    case RAFT_VOTE:
        say(s, " term=%" PRIu64 "%s", m->term, m->flag ? " invited" : "");
        break;
    case RAFT_PRE_VOTE_REPLY:
    case RAFT_VOTE_REPLY:
        say(s, " term=%" PRIu64 " %s", m->term, m->flag ? "granted" : "denied");
        break;
    case RAFT_APPEND:
        say(s, " after=%" PRIu64 " count=%u commit=%" PRIu64, m->index, m->entry_count, m->commit);
        break;
    case RAFT_APPEND_REPLY:
    case RAFT_HEARTBEAT_REPLY:
        if (m->flag)
            say(s, " match=%" PRIu64, m->index);
        else if (m->type == RAFT_APPEND_REPLY)
            say(s, " refused=%" PRIu64 " hint=%" PRIu64, m->index, m->hint);
        else
            say(s, " term=%" PRIu64, m->term);
        break;
    case RAFT_SNAPSHOT:
        say(s, " index=%" PRIu64, m->index);
        break;
    case RAFT_HEARTBEAT:
    case RAFT_TIMEOUT_NOW:
        break;
    }
    say(s, "\n");
}

static void say_effects(struct cluster *c, const struct node *n, const struct raft_effects *fx)
{
    struct script *s = CONTAINER_OF(c, struct script, cluster);
    if (fx->save_vote && fx->voted_for == RAFT_NOBODY)
        say(s, "n%u saves term=%" PRIu64 "\n", n->id, fx->term);
    else if (fx->save_vote)
        say(s, "n%u saves term=%" PRIu64 " vote=n%u\n", n->id, fx->term, fx->voted_for);
    if (fx->append_count > 0)
        say(s, "n%u writes %" PRIu64 "..%" PRIu64 "\n", n->id, fx->append_from,
            fx->append_from + fx->append_count - 1);
    for (size_t i = 0; i < fx->message_count; i++)
        say_message(s, &fx->messages[i]);
    if (fx->fetch_snapshot_from != RAFT_NOBODY)
        say(s, "n%u fetches from n%u\n", n->id, fx->fetch_snapshot_from);
}

static uint32_t number_at(struct script *s, size_t word)
{
    REQUIRE(&s->cluster, s->words[word]);
    return (uint32_t)strtoul(s->words[word] + (s->words[word][0] == 'n'), nullptr, 10);
}

static uint32_t id_at(struct script *s, size_t word)
{
    uint32_t id = number_at(s, word);
    REQUIRE(&s->cluster, id >= 1 && id <= NODES);
    return id;
}

static struct node *node_at(struct script *s, size_t word)
{
    return &s->cluster.nodes[id_at(s, word)];
}

/* The nodes named from `word` on. A learner is written n4:learner. */
static uint32_t nodes_from(struct script *s, size_t word, bool learners)
{
    uint32_t set = 0;
    for (; s->words[word]; word++)
        if ((strstr(s->words[word], ":learner") != nullptr) == learners)
            set |= NODE_BIT(id_at(s, word));
    return set;
}

static void flush_all(struct cluster *c)
{
    for (EACH_NODE(n, c))
        if (n->raft)
            node_flush(c, n);
}

static void sync_node(struct cluster *c, struct node *n)
{
    node_begin_sync(n);
    node_finish_sync(c, n);
}

static void do_cluster(struct script *s)
{
    cluster_init(&s->cluster, 1, nodes_from(s, 1, false), nodes_from(s, 1, true));
    s->cluster.observe = say_effects;
}

static void take_matching(struct script *s, bool arrives)
{
    struct cluster *c = &s->cluster;
    uint32_t from = id_at(s, 1), to = id_at(s, 2);
    const char *type = s->words[3];
    uint32_t limit = type && s->words[4] ? number_at(s, 4) : UINT32_MAX, taken = 0;
    for (size_t i = 0; i < arrlenu(c->wire) && taken < limit;) {
        const struct raft_message *m = &c->wire[i].message;
        if (m->from == from && m->to == to && (!type || !strcmp(type, type_names[m->type]))) {
            cluster_take(c, i, arrives);
            taken++;
        } else {
            i++;
        }
    }
    REQUIRE(c, taken > 0);
}

static void do_deliver(struct script *s)
{
    take_matching(s, true);
}

static void do_drop(struct script *s)
{
    take_matching(s, false);
}

static void do_sync(struct script *s)
{
    sync_node(&s->cluster, node_at(s, 1));
}

static void do_settle(struct script *s)
{
    struct cluster *c = &s->cluster;
    uint32_t side = s->words[1] ? nodes_from(s, 1, false) : FIRST_NODES(NODES);
    for (bool busy = true; busy;) {
        busy = arrlenu(c->wire) > 0;
        while (arrlenu(c->wire) > 0) {
            const struct raft_message *m = &c->wire[0].message;
            cluster_take(c, 0, (side & NODE_BIT(m->from)) && (side & NODE_BIT(m->to)));
        }
        for (EACH_NODE(n, c)) {
            if ((side & NODE_BIT(n->id)) && arrlenu(n->unsynced) > 0) {
                sync_node(c, n);
                busy = true;
            }
        }
        flush_all(c);
    }
}

static void do_tick(struct script *s)
{
    s->cluster.now_ms += number_at(s, 2);
    raft_tick(node_at(s, 1)->raft, s->cluster.now_ms);
}

static void do_campaign(struct script *s)
{
    for (size_t word = 1; s->words[word]; word++)
        raft_campaign(node_at(s, word)->raft, s->cluster.now_ms);
}

static void do_propose(struct script *s)
{
    if (!raft_can_propose(node_at(s, 1)->raft)) {
        say(s, "refused\n");
        return;
    }
    for (size_t word = 2; s->words[word]; word++)
        node_propose(&s->cluster, node_at(s, 1), number_at(s, word));
}

static void do_configure(struct script *s)
{
    struct raft_config config = config_of(nodes_from(s, 2, false), nodes_from(s, 2, true));
    if (!raft_propose_config(node_at(s, 1)->raft, &config))
        say(s, "refused\n");
}

static void do_transfer(struct script *s)
{
    if (!raft_transfer(node_at(s, 1)->raft, id_at(s, 2), s->cluster.now_ms))
        say(s, "refused\n");
}

static void do_lose(struct script *s)
{
    raft_peer_lost(node_at(s, 1)->raft, id_at(s, 2), s->cluster.now_ms);
}

static void do_connect(struct script *s)
{
    raft_peer_connected(node_at(s, 1)->raft, id_at(s, 2));
}

static void do_crash_restart(struct script *s)
{
    for (size_t word = 1; s->words[word]; word++) {
        node_crash(node_at(s, word), 0);
        node_start(&s->cluster, node_at(s, word));
    }
}

static void do_compact(struct script *s)
{
    node_checkpoint(&s->cluster, node_at(s, 1), number_at(s, 2));
}

static void do_install(struct script *s)
{
    node_install(&s->cluster, node_at(s, 1), node_at(s, 2));
}

static void do_status(struct script *s)
{
    const struct raft *r = node_at(s, 1)->raft;
    if (raft_leader(r) == RAFT_NOBODY)
        say(s, "leader=none");
    else
        say(s, "leader=n%u", raft_leader(r));
    say(s, " term=%" PRIu64 " last=%" PRIu64 " commit=%" PRIu64 "\n", raft_term(r),
        raft_last_index(r), raft_commit_index(r));
}

static void do_progress(struct script *s)
{
    struct raft_progress p;
    if (raft_progress(node_at(s, 1)->raft, id_at(s, 2), &p))
        say(s, "match=%" PRIu64 " lag=%" PRIu64 " %s%s\n", p.match, p.lag_bytes,
            p.active ? "active" : "silent", p.needs_snapshot ? " needs-snapshot" : "");
    else
        say(s, "refused\n");
}

static const struct {
    const char *name;
    void (*run)(struct script *s);
} commands[] = {
    {"cluster", do_cluster},     /* MEMBER... */
    {"deliver", do_deliver},     /* FROM TO [TYPE [COUNT]] */
    {"drop", do_drop},           /* FROM TO [TYPE [COUNT]] */
    {"sync", do_sync},           /* NODE */
    {"settle", do_settle},       /* [NODE...]: these talk and sync until quiet; the rest is lost */
    {"tick", do_tick},           /* NODE MS: the time passes for all, but only NODE acts on it */
    {"campaign", do_campaign},   /* NODE... */
    {"propose", do_propose},     /* NODE BYTES... */
    {"configure", do_configure}, /* NODE MEMBER... */
    {"transfer", do_transfer},   /* NODE TO */
    {"lose", do_lose},           /* NODE PEER */
    {"connect", do_connect},     /* NODE PEER */
    {"crash-restart", do_crash_restart}, /* NODE... */
    {"compact", do_compact},             /* NODE INDEX */
    {"install", do_install},             /* NODE FROM */
    {"status", do_status},               /* NODE */
    {"progress", do_progress},           /* NODE PEER */
};

static void run_command(struct script *s, char *text)
{
    memset(s->words, 0, sizeof(s->words));
    char *rest = nullptr;
    for (size_t i = 0; (s->words[i] = strtok_r(i ? nullptr : text, " ", &rest)); i++)
        REQUIRE(&s->cluster, i < MAX_WORDS);
    REQUIRE(&s->cluster, s->words[0]);

    size_t command = 0;
    while (strcmp(commands[command].name, s->words[0]) != 0)
        REQUIRE(&s->cluster, ++command < ARRAY_LEN(commands));
    s->effects[0] = '\0';
    commands[command].run(s);
    flush_all(&s->cluster);
    if (s->effects[0] == '\0')
        say(s, "nothing\n");
}

static void check_effects(struct script *s, char *expected)
{
    if (expected[0] != '\0' && strcmp(expected, s->effects) != 0)
        fail_msg("%s: expected\n%sbut got\n%s", s->cluster.context, expected, s->effects);
    expected[0] = '\0';
}

static void test_script(void **state)
{
    const char *path = *state;
    FILE *file = fopen(path, "r");
    INVARIANT(file != nullptr);

    struct script s = {};
    char line[MAX_TEXT], expected[MAX_TEXT] = "";
    for (int number = 1; fgets(line, sizeof(line), file); number++) {
        line[strcspn(line, "#\n")] = '\0';
        char *arrow = strstr(line, "-> ");
        if (arrow)
            *arrow = '\0';
        if (line[strspn(line, " ")] != '\0') {
            check_effects(&s, expected);
            snprintf(s.cluster.context, sizeof(s.cluster.context), "%s:%d", path, number);
            run_command(&s, line);
        }
        size_t used = strlen(expected);
        if (arrow)
            snprintf(expected + used, sizeof(expected) - used, "%s\n", arrow + strlen("-> "));
    }
    check_effects(&s, expected);
    cluster_destroy(&s.cluster);
    fclose(file);
}

int main(void)
{
    glob_t paths;
    if (glob("raft/scripts/*.txt", 0, nullptr, &paths) != 0) {
        fprintf(stderr, "no scripts found: run this from the top of the repository\n");
        return 1;
    }
    struct CMUnitTest *tests = must_calloc(paths.gl_pathc, sizeof(*tests));
    for (size_t i = 0; i < paths.gl_pathc; i++)
        tests[i] = (struct CMUnitTest){.name = paths.gl_pathv[i],
                                       .test_func = test_script,
                                       .initial_state = paths.gl_pathv[i]};
    int failures = _cmocka_run_group_tests("scripts", tests, paths.gl_pathc, nullptr, nullptr);
    free(tests);
    globfree(&paths);
    return failures;
}
