#include "broker/net/renewal.h"

#include "broker/logger.h"
#include "broker/net/certificate.h"
#include "broker/store/worker.h"

#include <openssl/ssl.h>
#include <sys/stat.h>

enum { LOOK_PERIOD_MS = 1000, REMINDER_PERIOD_MS = 24 * 60 * 60 * 1000, WARNING_DAYS = 7 };

struct renewal {
    const struct settings *settings;
    struct worker *reader;
    struct certificate in_service;
    char refusal[CERTIFICATE_TEXT_SIZE]; /* The last one, so that it is logged once. */
    uint64_t next_look_ms, next_reminder_ms;
    bool requested;

    /* The reader's, while `looking`. */
    bool looking, forced, has_read;
    struct job look;
    uint64_t stamp_in_service, stamp_seen;
    struct certificate found;
};

static void put_in_service(struct renewal *r, const struct certificate *c)
{
    SSL_CTX_free(r->in_service.context);
    r->in_service = *c;
    r->stamp_in_service = r->stamp_seen;
    r->refusal[0] = '\0';
    r->next_reminder_ms = 0;
    log_info("serving TLS with the certificate of %s", c->text);
    struct stat key;
    if (stat(r->settings->tls_key, &key) == 0 && (key.st_mode & S_IROTH))
        log_warn("tls-key %s is readable by all users; chmod o-r it", r->settings->tls_key);
}

/* Files are read once they have been still for a period, since a chain that lacks its last
 * certificate looks whole. Refused ones are read again, as time may make them valid. */
static void look(struct job *job)
{
    struct renewal *r = CONTAINER_OF(job, struct renewal, look);
    uint64_t stamp = certificate_stamp(r->settings);
    r->has_read = r->forced || (stamp == r->stamp_seen && stamp != r->stamp_in_service);
    r->stamp_seen = stamp;
    if (r->has_read)
        r->found = certificate_load(r->settings);
}

static void judge(struct job *job)
{
    struct renewal *r = CONTAINER_OF(job, struct renewal, look);
    r->looking = false;
    if (!r->has_read)
        return;
    if (r->found.context && r->found.is_current) {
        put_in_service(r, &r->found);
        return;
    }
    if (r->forced || strcmp(r->refusal, r->found.text) != 0)
        log_error("the old certificate stays in service: %s%s",
                  r->found.context ? "the new one is not valid now: " : "", r->found.text);
    memcpy(r->refusal, r->found.text, sizeof r->refusal);
    SSL_CTX_free(r->found.context);
}

struct renewal *renewal_new(const struct settings *settings, int wake_fd)
{
    struct renewal *r = NEW(struct renewal);
    r->settings = settings;
    r->stamp_seen = certificate_stamp(settings);
    /* One that has expired is let through, as the other nodes may need this one for a majority. */
    struct certificate first = certificate_load(settings);
    if (!first.context)
        log_fatal("%s", first.text);
    put_in_service(r, &first);
    r->reader = worker_new("certificates", wake_fd);
    return r;
}

void renewal_free(struct renewal *r)
{
    worker_free(r->reader);
    SSL_CTX_free(r->in_service.context);
    free(r);
}

static void remind(const struct renewal *r)
{
    const X509 *leaf = SSL_CTX_get0_certificate(r->in_service.context);
    int days = 0;
    ASN1_TIME_diff(&days, &(int){}, nullptr, X509_get0_notAfter(leaf));
    if (days < WARNING_DAYS || X509_cmp_current_time(X509_get0_notBefore(leaf)) > 0)
        log_warn("the certificate is not valid now, or ends within %d days: %s", WARNING_DAYS,
                 r->in_service.text);
}

void renewal_tick(struct renewal *r, uint64_t now_ms)
{
    if (now_ms >= r->next_reminder_ms) {
        r->next_reminder_ms = now_ms + REMINDER_PERIOD_MS;
        remind(r);
    }
    if (r->looking || (now_ms < r->next_look_ms && !r->requested))
        return;
    r->next_look_ms = now_ms + LOOK_PERIOD_MS;
    r->looking = true;
    r->forced = r->requested;
    r->requested = false;
    r->look = (struct job){.run = look, .done = judge};
    worker_submit(r->reader, &r->look);
}

void renewal_collect(struct renewal *r)
{
    worker_collect(r->reader);
}

void renewal_request(struct renewal *r)
{
    r->requested = true;
}

SSL *renewal_new_session(const struct renewal *r)
{
    SSL *ssl = SSL_new(r->in_service.context);
    INVARIANT(ssl != nullptr);
    return ssl;
}
