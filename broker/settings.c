#include "broker/settings.h"

#include "broker/logger.h"
#include "broker/settings_loader.h"
#include "broker/settings_values.h"
#include "broker/version.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <stdarg.h>
#include <unistd.h>

#define VARIABLE_PREFIX "TERCET_"

#define FIELD(member) offsetof(struct settings, member), sizeof(((struct settings *)0)->member)

static const struct setting TABLE[] = {
    {"name", "NAME", TEXT, FIELD(name), .help = "This node's name. By default, the host name."},
    {"data-dir", "DIR", TEXT, FIELD(data_dir), "./tercet-data",
     .help = "Where this node keeps its data. Created if missing."},
    {"amqp-listen", "HOST:PORT", ADDRESS, FIELD(amqp_listen), "127.0.0.1:5672",
     .help = "Where clients connect."},
    {"peer-listen", "HOST:PORT", ADDRESS, FIELD(peer_listen), "127.0.0.1:25672",
     .help = "Where other nodes connect. Used only when there is a secret."},
    {"http-listen", "HOST:PORT", ADDRESS, FIELD(http_listen),
     .help = "Where the HTTP API is served. By default, amqp-listen's port plus 10000."},
    {"amqps-listen", "HOST:PORT", ADDRESS, FIELD(amqps_listen),
     .help = "Where clients connect over TLS, usually on port 5671."},
    {"https-listen", "HOST:PORT", ADDRESS, FIELD(https_listen),
     .help = "Where the HTTP API is served over TLS, usually on port 15671."},
    {"tls-cert", "FILE", TEXT, FIELD(tls_cert),
     .help = "This node's certificate and then any intermediates, as PEM. Reread when it changes."},
    {"tls-key", "FILE", TEXT, FIELD(tls_key), .help = "That certificate's private key, as PEM."},
    {"tls-key-password", "TEXT", SECRET, FIELD(tls_key_password),
     .help = "What decrypts that key, if it is encrypted."},
    {"tls-key-password-file", "FILE", SECRET_FILE, FIELD(tls_key_password),
     .help = "A file that holds tls-key-password."},
    {"tls-client-ca", "FILE", TEXT, FIELD(tls_client_ca),
     .help = "The authorities that sign AMQP clients' certificates, and their CRLs, as PEM."},
    {"tls-require-client-cert", "true|false", BOOLEAN, FIELD(tls_require_client_cert), "false",
     .help = "Whether amqps-listen refuses clients that show no certificate."},
    {"tls-login-from", "distinguished-name|common-name|dns|email|uri", CHOICE,
     FIELD(tls_login_from), "distinguished-name",
     .help = "The part of a client's certificate that names its user, for SASL EXTERNAL."},
    {"amqp-advertise", "HOST:PORT", ADDRESS, FIELD(amqp_advertise),
     .help = "The address that clients are told for this node, if not amqp-listen."},
    {"peer-advertise", "HOST:PORT", ADDRESS, FIELD(peer_advertise),
     .help = "The address that other nodes are told for this node, if not peer-listen."},
    {"zone", "NAME", TEXT, FIELD(zone),
     .help = "This node's rack or availability zone. Replicas are spread over zones."},
    {"seeds", "HOST:PORT,...", ADDRESSES, FIELD(seeds),
     .help = "Peer addresses: of members, to join them, or of all founding nodes with this one."},
    {"secret", "TEXT", SECRET, FIELD(secret),
     .help = "What peers must prove they know. Required for a cluster, the same on every node."},
    {"secret-file", "FILE", SECRET_FILE, FIELD(secret), .help = "A file that holds the secret."},
    {"user", "NAME", TEXT, FIELD(user), "guest",
     .help = "The first administrator, made once. The user guest may log in from loopback only."},
    {"password", "TEXT", SECRET, FIELD(password), "guest", .help = "That user's password."},
    {"password-file", "FILE", SECRET_FILE, FIELD(password),
     .help = "A file that holds the password."},
    {"definitions", "PATH", TEXT, FIELD(definitions),
     .help = "Definitions to import before serving clients: a JSON file, or a folder of them."},
    {"max-message-size", "SIZE", SIZE, FIELD(max_message_bytes), "128MiB",
     "The largest message body. A message in flight is held whole in memory.", "1B", "512MiB"},
    {"max-memory", "SIZE", SIZE, FIELD(max_memory_bytes), "0",
     "With this much memory in use, publishers are blocked. 0: 60% of the machine's or cgroup's.",
     "0", "1024TiB"},
    {"max-connections", "NUMBER", COUNT, FIELD(max_connections), "100000",
     "The most clients of this node. Its limit on open files may allow fewer.", "1", "10000000"},
    {"checkpoint-size", "SIZE", SIZE, FIELD(checkpoint_bytes), "128MiB",
     "Log written between checkpoints. More means fewer writes and a slower restart.", "64KiB",
     "1TiB"},
    {"log-retention", "SIZE", SIZE, FIELD(log_retention_bytes), "512MiB",
     "Log kept on disk for followers that are behind. Beyond it they get a snapshot.", "0", "1TiB"},
    {"link-timeout", "DURATION", DURATION, FIELD(link_timeout_ms), "5s",
     "How long a node waits for a queue's shard before it closes that shard's clients.", "1s",
     "24h"},
    {"scrub-interval", "DURATION", DURATION, FIELD(scrub_interval_ms), "15s",
     "The least time between checks of all stored data. With less, an idle node does more.",
     "100ms", "720h"},
    {"min-free-disk", "SIZE", SIZE, FIELD(min_free_disk_bytes), "128MiB",
     "With less disk space free on any node, publishers are blocked.", "0", "1024TiB"},
    {"place-queues-remotely", "true|false", BOOLEAN, FIELD(place_queues_remotely), "false",
     .help = "For testing clients: new queues are led by another node than the declaring one."},
};

static_assert(ARRAY_LEN(TABLE) <= MAX_SETTINGS, "raise MAX_SETTINGS");

bool loader_refuse(struct loader *l, const char *format, ...)
{
    int len = snprintf(l->error, SETTINGS_ERROR_SIZE, "%s: ", l->source);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(l->error + len, SETTINGS_ERROR_SIZE - len, format, arguments);
    va_end(arguments);
    return false;
}

/* Ignores case, and takes '_' for '-', so that one key serves flags, variables and files. */
static bool spells(const char *text, size_t len, const char *key)
{
    for (size_t i = 0; i < len; i++) {
        if ((text[i] == '_' ? '-' : tolower((unsigned char)text[i])) != key[i])
            return false;
    }
    return key[len] == '\0';
}

const struct setting *setting_find(const char *text, size_t len)
{
    for (size_t i = 0; i < ARRAY_LEN(TABLE); i++) {
        if (spells(text, len, TABLE[i].key))
            return &TABLE[i];
    }
    return nullptr;
}

size_t setting_number(const struct setting *s)
{
    return (size_t)(s - TABLE);
}

/* Values */

static bool refuse_value(struct loader *l, const struct setting *s, const char *value,
                         const char *problem)
{
    /* An AMQP URL given for an address would hold a password. */
    if (strchr(value, '@'))
        return loader_refuse(l, "bad %s: %s", s->key, problem);
    return loader_refuse(l, "bad %s '%.200s': %s", s->key, value, problem);
}

static bool assign_text(struct loader *l, const struct setting *s, const char *value, char *field)
{
    size_t len = strlen(value);
    if (len == 0 && (s->fallback || field == l->settings.name))
        return loader_refuse(l, "%s must not be empty", s->key);
    if (len >= s->size)
        return loader_refuse(l, "%s is longer than %zu bytes", s->key, s->size - 1);
    if (strpbrk(value, "\r\n"))
        return loader_refuse(l, "%s contains a line break", s->key);
    memcpy(field, value, len + 1);
    return true;
}

static bool assign_amount(struct loader *l, const struct setting *s, const char *value,
                          uint64_t *field)
{
    const char *(*parse)(const char *, uint64_t *) = s->kind == COUNT  ? settings_parse_count
                                                     : s->kind == SIZE ? settings_parse_size
                                                                       : settings_parse_duration;
    const char *problem = parse(value, field);
    if (problem)
        return refuse_value(l, s, value, problem);

    uint64_t min, max;
    INVARIANT(parse(s->min, &min) == nullptr && parse(s->max, &max) == nullptr);
    if (*field < min || *field > max)
        return loader_refuse(l, "bad %s '%.200s': must be from %s to %s", s->key, value, s->min,
                             s->max);
    return true;
}

static bool assign_boolean(struct loader *l, const struct setting *s, const char *value,
                           bool *field)
{
    *field = strcasecmp(value, "true") == 0;
    return *field || strcasecmp(value, "false") == 0 ||
           refuse_value(l, s, value, "expected true or false");
}

/* The choices are in the placeholder, in the order of their enum. */
static bool assign_choice(struct loader *l, const struct setting *s, const char *value, int *field)
{
    char choices[128], *rest = choices;
    snprintf(choices, sizeof choices, "%s", s->placeholder);
    for (*field = 0; rest; ++*field)
        if (spells(value, strlen(value), strsep(&rest, "|")))
            return true;
    return loader_refuse(l, "bad %s '%.200s': expected one of %s", s->key, value, s->placeholder);
}

/* An error does not show the path, which may be the secret itself, given to the wrong setting. */
static bool assign_from_file(struct loader *l, const struct setting *s, const char *path,
                             char *field)
{
    char text[sizeof l->settings.secret];
    const char *problem = settings_read_secret(path, text, sizeof text);
    return problem ? loader_refuse(l, "bad %s: %s", s->key, problem)
                   : assign_text(l, s, text, field);
}

bool loader_assign(struct loader *l, const struct setting *s, const char *value)
{
    void *field = (char *)&l->settings + s->offset;
    for (const struct setting *other = TABLE; other < TABLE + ARRAY_LEN(TABLE); other++)
        if (other != s && other->offset == s->offset && l->given[other - TABLE])
            return loader_refuse(l, "%s and %s are both set; keep one", other->key, s->key);
    l->given[s - TABLE] = true;
    if (s->kind == SECRET_FILE)
        return assign_from_file(l, s, value, field);
    if (s->kind == CHOICE)
        return assign_choice(l, s, value, field);
    if (s->kind == TEXT || s->kind == SECRET)
        return assign_text(l, s, value, field);
    if (s->kind == COUNT || s->kind == SIZE || s->kind == DURATION)
        return assign_amount(l, s, value, field);
    if (s->kind == BOOLEAN)
        return assign_boolean(l, s, value, field);

    const char *problem = s->kind == ADDRESS ? settings_parse_address(value, field)
                                             : settings_parse_addresses(value, field);
    return problem ? refuse_value(l, s, value, problem) : true;
}

static void load_defaults(struct loader *l)
{
    INVARIANT(gethostname(l->settings.name, sizeof l->settings.name) == 0);
    for (size_t i = 0; i < ARRAY_LEN(TABLE); i++)
        INVARIANT(TABLE[i].fallback == nullptr || loader_assign(l, &TABLE[i], TABLE[i].fallback));
}

/* Variables and flags */

static const char *after_prefix(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0 ? text + strlen(prefix) : nullptr;
}

static bool load_variables(struct loader *l, char *const envp[])
{
    memset(l->given, 0, sizeof l->given);
    for (; *envp; envp++) {
        const char *key = after_prefix(*envp, VARIABLE_PREFIX), *equals = strchr(*envp, '=');
        if (key == nullptr || equals == nullptr || spells(key, equals - key, "config") ||
            spells(key, equals - key, "url") ||
            spells(key, equals - key, "ca-file")) /* Those two are for tercetctl. */
            continue;
        SET_SOURCE(l, "%.*s", (int)(equals - *envp), *envp);
        const struct setting *s = setting_find(key, equals - key);
        /* Only a warning: Kubernetes sets TERCET_PORT and the like for a service named tercet. */
        if (s == nullptr)
            log_warn("ignoring the variable %s, which is not a setting", l->source);
        else if (!loader_assign(l, s, equals + 1))
            return false;
    }
    return true;
}

/* Values are kept for later, since flags name the file and yet override it. */
static bool read_flags(struct loader *l, int argc, char *const argv[], const char *values[])
{
    for (int i = 1; i < argc; i++) {
        const char *flag = argv[i], *key = after_prefix(flag, "--");
        if (key == nullptr) {
            /* Not echoed: it may be the second word of a password. */
            SET_SOURCE(l, "argument %d", i);
            return loader_refuse(
                l, "expected a flag such as --config FILE; tercetd --help lists them");
        }
        size_t len = strcspn(key, "= ");
        SET_SOURCE(l, "--%.*s", (int)MIN(len, MAX_KEY_BYTES), key);
        const struct setting *s = setting_find(key, len);
        if (s == nullptr && !spells(key, len, "config"))
            return loader_refuse(l, "unknown flag; tercetd --help lists them");

        const char **value = s ? &values[s - TABLE] : &l->path;
        if (key[len] == '=')
            *value = key + len + 1;
        else if (key[len] == '\0' && i + 1 < argc && !after_prefix(argv[i + 1], "--"))
            *value = argv[++i];
        else
            return loader_refuse(l, "needs a value, as the next argument or after '='");
    }
    return true;
}

static bool load_flags(struct loader *l, const char *const values[])
{
    memset(l->given, 0, sizeof l->given);
    for (size_t i = 0; i < ARRAY_LEN(TABLE); i++) {
        SET_SOURCE(l, "--%s", TABLE[i].key);
        if (values[i] && !loader_assign(l, &TABLE[i], values[i]))
            return false;
    }
    return true;
}

static void print_help(void)
{
    puts("Usage: tercetd [--config FILE] [--SETTING VALUE]...\n\n"
         "Runs one node of Tercet, a clustered AMQP broker.\n\n"
         "  --config FILE\n      An INI file of settings. Also TERCET_CONFIG.\n"
         "  -h, --help\n      Prints this text.\n"
         "  --version\n      Prints the version.\n\n"
         "Each setting is a flag (--data-dir), a variable (TERCET_DATA_DIR) and a key in the file\n"
         "(data-dir). A flag overrides a variable, which overrides the file.\n");
    for (const struct setting *s = TABLE; s < TABLE + ARRAY_LEN(TABLE); s++) {
        printf("  --%s %s", s->key, s->placeholder);
        if (s->min)
            printf("  (default %s; %s to %s)", s->fallback, s->min, s->max);
        else if (s->fallback)
            printf("  (default %s)", s->fallback);
        printf("\n      %s\n", s->help);
    }
    puts("\nExamples:\n"
         "  One node for amqp://guest:guest@127.0.0.1:5672\n"
         "    tercetd\n\n"
         "  One node that other machines can use\n"
         "    TERCET_PASSWORD=... tercetd --amqp-listen 0.0.0.0:5672 --user app\n\n"
         "  The first of three nodes; the others differ in --peer-listen\n"
         "    TERCET_SECRET=... tercetd --peer-listen 10.0.0.1:25672 \\\n"
         "        --seeds 10.0.0.1:25672,10.0.0.2:25672,10.0.0.3:25672\n\n"
         "  A fourth, which joins them\n"
         "    TERCET_SECRET=... tercetd --peer-listen 10.0.0.4:25672 --seeds 10.0.0.1:25672");
}

static bool answer_question(int argc, char *const argv[])
{
    for (int i = 1; i < argc; i++) {
        if (strcmp(argv[i], "--help") == 0 || (i == 1 && strcmp(argv[i], "-h") == 0)) {
            print_help();
            return true;
        }
        if (strcmp(argv[i], "--version") == 0) {
            puts("tercetd " TERCET_VERSION);
            return true;
        }
    }
    return false;
}

static const char *path_in_variables(char *const envp[])
{
    const char *path = nullptr;
    for (; *envp && !path; envp++)
        path = after_prefix(*envp, VARIABLE_PREFIX "CONFIG=");
    return path && path[0] != '\0' ? path : nullptr;
}

static void derive_http_listen(struct settings *s)
{
    enum { DISTANCE = 10000 };
    uint16_t port = s->amqp_listen.port;
    s->http_listen = s->amqp_listen;
    s->http_listen.port = port <= UINT16_MAX - DISTANCE ? port + DISTANCE : port - DISTANCE;
}

static bool check_tls(struct loader *l)
{
    const struct settings *s = &l->settings;
    bool listens = s->amqps_listen.port || s->https_listen.port;
    SET_SOURCE(l, "TLS");
    if (listens && !(s->tls_cert[0] && s->tls_key[0]))
        return loader_refuse(l, "amqps-listen and https-listen need both tls-cert and tls-key");
    if (!listens && (s->tls_cert[0] || s->tls_key[0]))
        return loader_refuse(l,
                             "no port would use the certificate; set amqps-listen or https-listen");
    if (s->tls_client_ca[0] && !s->amqps_listen.port)
        return loader_refuse(l, "tls-client-ca applies to amqps-listen, which is not set");
    if (s->tls_require_client_cert && !s->tls_client_ca[0])
        return loader_refuse(l, "tls-require-client-cert needs tls-client-ca");
    return true;
}

static bool names_loopback(const char *host)
{
    struct in_addr ip;
    return strcasecmp(host, "localhost") == 0 || strcmp(host, "::1") == 0 ||
           (inet_pton(AF_INET, host, &ip) == 1 && ntohl(ip.s_addr) >> 24 == IN_LOOPBACKNET);
}

static bool check_together(struct loader *l)
{
    if (!check_tls(l))
        return false;
    bool has_seeds = l->settings.seeds.count > 0;
    SET_SOURCE(l, has_seeds ? "seeds" : "peer-listen");
    if ((has_seeds || !names_loopback(l->settings.peer_listen.host)) && !l->settings.secret[0])
        return loader_refuse(l,
                             "a cluster needs a secret, the same on every node; set TERCET_SECRET, "
                             "secret-file, or 'secret' in the settings file");
    return true;
}

enum settings_outcome settings_load(int argc, char *const argv[], char *const envp[],
                                    struct settings *out, char error[SETTINGS_ERROR_SIZE])
{
    error[0] = '\0';
    if (answer_question(argc, argv))
        return SETTINGS_ANSWERED;

    struct loader l = {.error = error, .path = path_in_variables(envp)};
    const char *flag_values[ARRAY_LEN(TABLE)] = {};
    load_defaults(&l);
    bool loaded = read_flags(&l, argc, argv, flag_values) &&
                  (l.path == nullptr || loader_read_file(&l)) && load_variables(&l, envp) &&
                  load_flags(&l, flag_values) && check_together(&l);
    if (!loaded)
        return SETTINGS_REFUSED;
    if (l.settings.http_listen.port == 0)
        derive_http_listen(&l.settings);
    *out = l.settings;
    return SETTINGS_LOADED;
}
