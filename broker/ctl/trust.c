#include "broker/ctl/trust.h"

#include <event2/bufferevent_ssl.h>
#include <openssl/err.h>
#include <openssl/ssl.h>

static SSL_CTX *context_new(const char *ca_file)
{
    SSL_CTX *context = SSL_CTX_new(TLS_client_method());
    INVARIANT(context && SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION));
    SSL_CTX_set_verify(context, SSL_VERIFY_PEER, nullptr);
    if (ca_file ? SSL_CTX_load_verify_file(context, ca_file)
                : SSL_CTX_set_default_verify_paths(context))
        return context;
    SSL_CTX_free(context);
    return nullptr;
}

enum outcome trust_load(struct url_list *urls, const char *ca_file, struct failure *failure)
{
    for (struct url *url = urls->items; url < urls->items + urls->count; url++) {
        if (!url->is_tls)
            continue;
        if (!urls->trust && !(urls->trust = context_new(ca_file))) {
            unsigned long error = ERR_peek_error();
            return ctl_fail(failure, CTL_USAGE, "cannot use the CA file %s: %s", ca_file,
                            ERR_SYSTEM_ERROR(error) ? strerror(ERR_GET_REASON(error))
                                                    : "expected certificates in PEM format");
        }
        url->trust = urls->trust;
    }
    return CTL_OK;
}

SSL *trust_new_session(const struct url *url)
{
    SSL *ssl = SSL_new(url->trust);
    INVARIANT(ssl != nullptr);
    if (!X509_VERIFY_PARAM_set1_ip_asc(SSL_get0_param(ssl), url->host)) {
        INVARIANT(SSL_set1_host(ssl, url->host));
        SSL_set_tlsext_host_name(ssl, url->host);
    }
    ERR_clear_error();
    return ssl;
}

struct bufferevent *trust_new_stream(struct event_base *base, const struct url *url)
{
    struct bufferevent *stream =
        bufferevent_openssl_socket_new(base, -1, trust_new_session(url), BUFFEREVENT_SSL_CONNECTING,
                                       BEV_OPT_CLOSE_ON_FREE | BEV_OPT_DEFER_CALLBACKS);
    INVARIANT(stream != nullptr);
    return stream;
}

const char *trust_verdict(const SSL *ssl)
{
    long verdict = SSL_get_verify_result(ssl);
    if (verdict == X509_V_ERR_UNABLE_TO_GET_ISSUER_CERT_LOCALLY ||
        verdict == X509_V_ERR_SELF_SIGNED_CERT_IN_CHAIN ||
        verdict == X509_V_ERR_DEPTH_ZERO_SELF_SIGNED_CERT)
        return "its certificate is from an unknown authority; name that with --ca-file";
    if (verdict == X509_V_ERR_HOSTNAME_MISMATCH || verdict == X509_V_ERR_IP_ADDRESS_MISMATCH)
        return "its certificate is for another host";
    return verdict == X509_V_OK ? nullptr : X509_verify_cert_error_string(verdict);
}

const char *trust_problem(struct bufferevent *stream)
{
    const char *verdict = trust_verdict(bufferevent_openssl_get_ssl(stream));
    if (verdict)
        return verdict;
    for (unsigned long error; (error = bufferevent_get_openssl_error(stream));) {
        if (ERR_GET_LIB(error) == ERR_LIB_SSL)
            return ERR_GET_REASON(error) == SSL_R_WRONG_VERSION_NUMBER
                       ? "it does not speak TLS; is it the https-listen address?"
                       : ERR_reason_error_string(error);
    }
    return nullptr;
}
