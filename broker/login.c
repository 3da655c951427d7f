/* A password that has been right is recognised at once from then on. Any other waits for a round.
 *
 * A round checks one password for each name that is waiting, so a flood holds up no other name for
 * long. Names with no slow hash cost no work, but the round is padded to ROUND_HASHES, and all its
 * refusals come at its end: their timing does not show which names exist. */
#include "broker/login.h"

#include "broker/password.h"
#include "broker/seeding.h"

#include <openssl/hmac.h>
#include <openssl/rand.h>

enum { ROUND_HASHES = 4, MAX_WAITING = 10 * 1000, MAX_WAITING_PER_SOURCE = 32 };

static const struct login_refusal WRONG = {.reason = "The user name or the password is wrong"},
                                  REMOTE = {.reason =
                                                "The user guest may log in from loopback only"},
                                  BUSY = {"Too many passwords are waiting to be checked; try again",
                                          true};

/* Stands for a password, in the memory of this process only. */
struct proof {
    uint8_t bytes[PROOF_BYTES];
};

/* The different passwords that one address is trying for one name. */
struct source {
    struct bytes address;
    TAILQ_HEAD(, guess) guesses;
    size_t count;
    TAILQ_ENTRY(source) entry;
};

struct claimant {
    struct bytes name;
    TAILQ_HEAD(, source) sources; /* They take turns. */
    UT_hash_handle hh;
};

/* Shared by the logins that give the same name and password. */
struct guess {
    struct job job;
    struct logins *logins;
    struct proof proof;
    struct bytes name, password;
    Pb__PasswordHash *hash; /* That it is checked against, or nullptr. */
    bool matches;
    enum status outcome;
    size_t holders;
    TAILQ_ENTRY(guess) entry;
    UT_hash_handle hh;
};

struct login {
    struct guess *guess;
};

struct logins {
    struct context *ctx;
    struct cluster *cluster;
    struct worker *worker;
    struct seeding *seeding;
    uint8_t key[PROOF_BYTES];
    struct claimant *claimants;
    struct guess *undecided; /* By proof. */
    struct guess **round;
    size_t running;
};

static struct proof proof_of(const struct logins *logins, const struct credentials *c)
{
    struct proof proof;
    struct writer text = {};
    write_long_string(&text, c->user);
    write_bytes(&text, c->password);
    INVARIANT(HMAC(EVP_sha256(), logins->key, sizeof logins->key, text.data, text.len, proof.bytes,
                   nullptr));
    writer_free(&text);
    return proof;
}

static struct user *find_user(const struct logins *logins, struct bytes name)
{
    return catalog_user(cluster_catalog(logins->cluster), name);
}

static void let_go(struct guess *g)
{
    if (--g->holders > 0)
        return;
    explicit_bzero((void *)g->password.ptr, g->password.len);
    bytes_free(g->password);
    bytes_free(g->name);
    protobuf_free(g->hash);
    free(g);
}

void login_free(struct login *login)
{
    if (login)
        let_go(login->guess);
    free(login);
}

static void decide(struct guess *g, enum status outcome)
{
    if (g->outcome != ST_AGAIN)
        return;
    g->outcome = outcome;
    HASH_DEL(g->logins->undecided, g);
}

static void check_guess(struct job *job)
{
    struct guess *g = CONTAINER_OF(job, struct guess, job);
    g->matches = password_matches(g->hash, g->password);
}

static void end_round(struct logins *logins)
{
    ARRAY_FOREACH (g, logins->round) {
        decide(*g, ST_REFUSED);
        let_go(*g);
    }
    arrfree(logins->round);
}

static void guess_checked(struct job *job)
{
    struct guess *g = CONTAINER_OF(job, struct guess, job);
    struct logins *logins = g->logins;
    struct user *user = g->matches ? find_user(logins, g->name) : nullptr;
    if (user && password_hashes_equal(user_definition(user)->password, g->hash)) {
        memcpy(user->proof, g->proof.bytes, sizeof user->proof);
        decide(g, ST_OK);
    }
    if (--logins->running == 0)
        end_round(logins);
}

/* May free the claimant. */
static struct guess *take_guess(struct logins *logins, struct claimant *claimant)
{
    struct source *source = TAILQ_FIRST(&claimant->sources);
    struct guess *g = TAILQ_FIRST(&source->guesses);
    TAILQ_REMOVE(&source->guesses, g, entry);
    TAILQ_REMOVE(&claimant->sources, source, entry);
    if (--source->count > 0) {
        TAILQ_INSERT_TAIL(&claimant->sources, source, entry);
        return g;
    }
    bytes_free(source->address);
    free(source);
    if (TAILQ_EMPTY(&claimant->sources)) {
        HASH_DEL(logins->claimants, claimant);
        bytes_free(claimant->name);
        free(claimant);
    }
    return g;
}

static void run(struct logins *logins, struct guess *g)
{
    logins->running++;
    worker_submit(logins->worker, &g->job);
}

static void begin_round(struct logins *logins)
{
    struct claimant *claimant, *next;
    HASH_ITER (hh, logins->claimants, claimant, next)
        arrput(logins->round, take_guess(logins, claimant));
    ARRAY_FOREACH (g, logins->round) {
        const struct user *user = find_user(logins, (*g)->name);
        const Pb__PasswordHash *hash = user ? user_definition(user)->password : nullptr;
        if (hash && password_is_slow(hash)) {
            (*g)->hash = protobuf_clone(&hash->base);
            run(logins, *g);
        }
    }
    ARRAY_FOREACH (g, logins->round)
        if (!(*g)->hash && logins->running < ROUND_HASHES)
            run(logins, *g);
}

static struct source *source_for(struct logins *logins, const struct credentials *c)
{
    struct claimant *claimant;
    struct source *source;
    HASH_FIND(hh, logins->claimants, c->user.ptr, c->user.len, claimant);
    if (!claimant) {
        claimant = NEW(struct claimant);
        claimant->name = bytes_copy(c->user);
        TAILQ_INIT(&claimant->sources);
        HASH_ADD_KEYPTR(hh, logins->claimants, claimant->name.ptr, c->user.len, claimant);
    }
    TAILQ_FOREACH (source, &claimant->sources, entry)
        if (bytes_equal(source->address, c->source))
            return source;
    source = NEW(struct source);
    source->address = bytes_copy(c->source);
    TAILQ_INIT(&source->guesses);
    TAILQ_INSERT_TAIL(&claimant->sources, source, entry);
    return source;
}

/* nullptr if there is no room. */
static struct guess *guess_for(struct logins *logins, const struct credentials *c,
                               struct proof proof)
{
    struct guess *g;
    HASH_FIND(hh, logins->undecided, &proof, sizeof proof, g);
    if (g)
        return g;
    /* Half the room is kept for the first guess at a name, as only those all go in one round. */
    struct claimant *waiting;
    HASH_FIND(hh, logins->claimants, c->user.ptr, c->user.len, waiting);
    if (HASH_COUNT(logins->undecided) >= (waiting ? MAX_WAITING / 2 : MAX_WAITING))
        return nullptr;
    struct source *source = source_for(logins, c);
    if (source->count >= MAX_WAITING_PER_SOURCE)
        return nullptr;
    g = NEW(struct guess);
    *g = (struct guess){{.run = check_guess, .done = guess_checked},
                        logins,
                        proof,
                        bytes_copy(c->user),
                        bytes_copy(c->password),
                        .outcome = ST_AGAIN,
                        .holders = 1};
    TAILQ_INSERT_TAIL(&source->guesses, g, entry);
    source->count++;
    HASH_ADD(hh, logins->undecided, proof, sizeof proof, g);
    context_stay_awake(logins->ctx);
    return g;
}

static bool is_right_at_once(const struct logins *logins, const struct credentials *c,
                             struct proof proof)
{
    const struct user *user = find_user(logins, c->user);
    if (!user)
        return seeding_stands_in(logins->seeding, c->user) &&
               seeding_has_password(logins->seeding, c->password);
    const Pb__PasswordHash *hash = user_definition(user)->password;
    return password_is_slow(hash) ? CRYPTO_memcmp(user->proof, proof.bytes, sizeof proof) == 0
                                  : password_matches(hash, c->password);
}

enum status login_check(struct logins *logins, struct login **login, const struct credentials *c,
                        struct login_refusal *refusal)
{
    *refusal = WRONG;
    if (*login)
        return (*login)->guess->outcome;
    if (!c->loopback && bytes_is(c->user, GUEST)) {
        *refusal = REMOTE;
        return ST_REFUSED;
    }
    if (c->user.len == 0 || c->user.len > UINT8_MAX)
        return ST_REFUSED;
    if (seeding_is_under_way(logins->seeding, c->user))
        return ST_AGAIN;
    if (c->is_certified)
        return find_user(logins, c->user) ? ST_OK : ST_REFUSED;
    if (c->password.len == 0 || c->password.len > MAX_PASSWORD_BYTES)
        return ST_REFUSED;
    struct proof proof = proof_of(logins, c);
    if (is_right_at_once(logins, c, proof))
        return ST_OK;
    struct guess *g = guess_for(logins, c, proof);
    if (!g) {
        *refusal = BUSY;
        return ST_REFUSED;
    }
    g->holders++;
    *login = NEW(struct login);
    (*login)->guess = g;
    return ST_AGAIN;
}

unsigned login_tags(const struct logins *logins, struct bytes name)
{
    const struct user *user = find_user(logins, name);
    return user ? user->tags : seeding_stands_in(logins->seeding, name) ? TAGS_OF_ADMINISTRATOR : 0;
}

struct logins *logins_new(struct context *ctx, struct cluster *cluster, int wake_fd)
{
    struct logins *logins = NEW(struct logins);
    *logins = (struct logins){ctx, cluster, .worker = worker_new("passwords", wake_fd)};
    logins->seeding = seeding_new(ctx, cluster, logins->worker);
    INVARIANT(RAND_bytes(logins->key, sizeof logins->key) == 1);
    return logins;
}

void logins_free(struct logins *logins)
{
    worker_free(logins->worker);
    while (logins->claimants)
        arrput(logins->round, take_guess(logins, logins->claimants));
    end_round(logins);
    seeding_free(logins->seeding);
    free(logins);
}

void logins_collect(struct logins *logins)
{
    worker_collect(logins->worker);
}

void logins_advance(struct logins *logins)
{
    seeding_advance(logins->seeding);
    if (logins->claimants && !logins->round)
        begin_round(logins);
}

bool logins_are_seeded(const struct logins *logins)
{
    return seeding_is_done(logins->seeding);
}
