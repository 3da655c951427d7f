#include "broker/settings.h"

#include "broker/logger.h"
#include "broker/settings_values.h"
#include "broker/version.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <errno.h>
#include <ini.h>
#include <stdarg.h>
#include <unistd.h>

#define VARIABLE_PREFIX "TERCET_"

enum { MAX_LINE_BYTES = 64 * KIB, MAX_KEY_BYTES = 64 };

enum kind { TEXT, SECRET, SECRET_FILE, CHOICE, ADDRESS, ADDRESSES, COUNT, SIZE, DURATION, BOOLEAN };

struct setting {
    const char *key, *placeholder;
    enum kind kind;
    size_t offset, size;
    const char *fallback; /* NULL if the table cannot state one. */
    const char *help;
    const char *min, *max; /* Of an amount, spelled as a value is. */
};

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
     .help = "Where the admin API is served. By default, amqp-listen's port plus 10000."},
    {"amqps-listen", "HOST:PORT", ADDRESS, FIELD(amqps_listen),
     .help = "Where clients connect over TLS, usually on port 5671."},
    {"https-listen", "HOST:PORT", ADDRESS, FIELD(https_listen),
     .help = "Where the admin API is served over TLS, usually on port 15671."},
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

struct loader {
    struct settings settings;
    char *error; /* Empty until something is refused. */
    char source[SETTINGS_ERROR_SIZE / 2];
    const char *path;
    FILE *file;
    int line;
    int line_of[ARRAY_LEN(TABLE)];
    bool given[ARRAY_LEN(TABLE)]; /* By the source that is being read. */
};

/* Names where the next values come from, for any error about them. */
#define SET_SOURCE(loader, ...) snprintf((loader)->source, sizeof(loader)->source, __VA_ARGS__)

__attribute__((format(printf, 2, 3))) static bool refuse(struct loader *l, const char *format, ...)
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

static const struct setting *find_setting(const char *text, size_t len)
{
    for (size_t i = 0; i < ARRAY_LEN(TABLE); i++) {
        if (spells(text, len, TABLE[i].key))
            return &TABLE[i];
    }
    return NULL;
}

/* Values */

static bool refuse_value(struct loader *l, const struct setting *s, const char *value,
                         const char *problem)
{
    /* An AMQP URL given for an address would hold a password. */
    if (strchr(value, '@'))
        return refuse(l, "bad %s: %s", s->key, problem);
    return refuse(l, "bad %s '%.200s': %s", s->key, value, problem);
}

static bool assign_text(struct loader *l, const struct setting *s, const char *value, char *field)
{
    size_t len = strlen(value);
    if (len == 0 && (s->fallback || field == l->settings.name))
        return refuse(l, "%s must not be empty", s->key);
    if (len >= s->size)
        return refuse(l, "%s is longer than %zu bytes", s->key, s->size - 1);
    if (strpbrk(value, "\r\n"))
        return refuse(l, "%s contains a line break", s->key);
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
    INVARIANT(parse(s->min, &min) == NULL && parse(s->max, &max) == NULL);
    if (*field < min || *field > max)
        return refuse(l, "bad %s '%.200s': must be from %s to %s", s->key, value, s->min, s->max);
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
    return refuse(l, "bad %s '%.200s': expected one of %s", s->key, value, s->placeholder);
}

/* An error does not show the path, which may be the secret itself, given to the wrong setting. */
static bool assign_from_file(struct loader *l, const struct setting *s, const char *path,
                             char *field)
{
    char text[sizeof l->settings.secret];
    const char *problem = settings_read_secret(path, text, sizeof text);
    return problem ? refuse(l, "bad %s: %s", s->key, problem) : assign_text(l, s, text, field);
}

static bool assign(struct loader *l, const struct setting *s, const char *value)
{
    void *field = (char *)&l->settings + s->offset;
    for (const struct setting *other = TABLE; other < TABLE + ARRAY_LEN(TABLE); other++)
        if (other != s && other->offset == s->offset && l->given[other - TABLE])
            return refuse(l, "%s and %s are both set; keep one", other->key, s->key);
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
        INVARIANT(TABLE[i].fallback == NULL || assign(l, &TABLE[i], TABLE[i].fallback));
}

/* The file */

static bool starts_comment(char c)
{
    return c == ';' || c == '#';
}

static bool assign_quoted(struct loader *l, const struct setting *s, char *value)
{
    char quote = *value++;
    for (char *end = strchr(value, quote); end; end = strchr(end + 1, quote)) {
        const char *after = end + 1 + strspn(end + 1, " \t");
        if (*after != '\0' && !starts_comment(*after))
            continue;
        if (s->kind == SECRET && strchr(after, quote))
            return refuse(l, "cannot tell which quote ends the %s; use the other kind", s->key);
        *end = '\0';
        return assign(l, s, value);
    }
    return refuse(l, "the value of %s does not end with the quote that starts it", s->key);
}

static bool assign_unquoted(struct loader *l, const struct setting *s, char *value)
{
    char *end = value;
    while (*end && !(starts_comment(*end) && (end == value || isblank((unsigned char)end[-1]))))
        end++;
    if (*end && s->kind == SECRET)
        return refuse(l, "cannot tell if '%c' starts a comment; put the %s in quotes", *end,
                      s->key);
    while (end > value && isblank((unsigned char)end[-1]))
        end--;
    *end = '\0';
    if (strstr(value, "\u00A0"))
        return refuse(l, "%s has a no-break space; retype it, or put the value in quotes", s->key);
    return assign(l, s, value);
}

static int load_pair(void *loader, const char *section, const char *key, const char *value)
{
    struct loader *l = loader;
    if (section[0] != '\0' && strcasecmp(section, "tercet") != 0)
        return refuse(l, "unknown section [%s]; the only one is [tercet]", section);
    /* With the '=' forgotten, what passes for the key may include a secret. */
    if (key[0] == '\0' || strpbrk(key, " \t"))
        return refuse(l, "expected 'key = value'");

    const struct setting *s = find_setting(key, strlen(key));
    if (s == NULL)
        return refuse(l, "unknown setting '%.*s'; tercetd --help lists them", MAX_KEY_BYTES, key);
    if (l->line_of[s - TABLE])
        return refuse(l, "%s is already set on line %d", s->key, l->line_of[s - TABLE]);
    l->line_of[s - TABLE] = l->line;

    char copy[MAX_LINE_BYTES];
    snprintf(copy, sizeof copy, "%s", value);
    bool quoted = copy[0] == '"' || copy[0] == '\'';
    return quoted ? assign_quoted(l, s, copy) : assign_unquoted(l, s, copy);
}

/* fgets for inih, which neither tells its handler the line nor notices a line it cannot hold. */
static char *read_line(char *line, int size, void *loader)
{
    struct loader *l = loader;
    SET_SOURCE(l, "%s:%d", l->path, ++l->line);
    int len = 0, c = 0;
    while (c != '\n' && len < size - 1 && (c = getc(l->file)) != EOF)
        line[len++] = (char)c;
    line[len] = '\0';

    const char *carriage_return = strchr(line, '\r');
    if (ferror(l->file))
        refuse(l, "cannot read the file: %s", strerror(errno));
    else if (memchr(line, '\0', len))
        refuse(l, "the file is UTF-16 or binary; save it as UTF-8");
    else if (c != '\n' && c != EOF)
        refuse(l, "the line is longer than %d KiB", MAX_LINE_BYTES / KIB);
    else if (carriage_return && carriage_return[strspn(carriage_return, "\r\n")] != '\0')
        refuse(l, "lines end in CR alone; save the file with LF or CRLF");
    return len > 0 && l->error[0] == '\0' ? line : NULL;
}

static bool load_file(struct loader *l)
{
    memset(l->given, 0, sizeof l->given);
    SET_SOURCE(l, "%s", l->path);
    l->file = fopen(l->path, "re");
    if (l->file == NULL)
        return refuse(l, "cannot open the settings file: %s", strerror(errno));

    ini_allow_inline_comments = false; /* It would cut a secret at " ;", even within quotes. */
    ini_allow_multiline = false;       /* It would join an indented key to the value above. */
    ini_stop_on_first_error = true;
    ini_max_line = MAX_LINE_BYTES;
    if (ini_parse_stream(read_line, l, load_pair, l) != 0 && l->error[0] == '\0')
        refuse(l, "expected 'key = value'");
    fclose(l->file);
    return l->error[0] == '\0';
}

/* Variables and flags */

static const char *after_prefix(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0 ? text + strlen(prefix) : NULL;
}

static bool load_variables(struct loader *l, char *const envp[])
{
    memset(l->given, 0, sizeof l->given);
    for (; *envp; envp++) {
        const char *key = after_prefix(*envp, VARIABLE_PREFIX), *equals = strchr(*envp, '=');
        if (key == NULL || equals == NULL || spells(key, equals - key, "config") ||
            spells(key, equals - key, "url") ||
            spells(key, equals - key, "ca-file")) /* Those two are for tercetctl. */
            continue;
        SET_SOURCE(l, "%.*s", (int)(equals - *envp), *envp);
        const struct setting *s = find_setting(key, equals - key);
        /* Only a warning: Kubernetes sets TERCET_PORT and the like for a service named tercet. */
        if (s == NULL)
            log_warn("ignoring the variable %s, which is not a setting", l->source);
        else if (!assign(l, s, equals + 1))
            return false;
    }
    return true;
}

/* Values are kept for later, since flags name the file and yet override it. */
static bool read_flags(struct loader *l, int argc, char *const argv[], const char *values[])
{
    for (int i = 1; i < argc; i++) {
        const char *flag = argv[i], *key = after_prefix(flag, "--");
        if (key == NULL) {
            /* Not echoed: it may be the second word of a password. */
            SET_SOURCE(l, "argument %d", i);
            return refuse(l, "expected a flag such as --config FILE; tercetd --help lists them");
        }
        size_t len = strcspn(key, "= ");
        SET_SOURCE(l, "--%.*s", (int)MIN(len, MAX_KEY_BYTES), key);
        const struct setting *s = find_setting(key, len);
        if (s == NULL && !spells(key, len, "config"))
            return refuse(l, "unknown flag; tercetd --help lists them");

        const char **value = s ? &values[s - TABLE] : &l->path;
        if (key[len] == '=')
            *value = key + len + 1;
        else if (key[len] == '\0' && i + 1 < argc && !after_prefix(argv[i + 1], "--"))
            *value = argv[++i];
        else
            return refuse(l, "needs a value, as the next argument or after '='");
    }
    return true;
}

static bool load_flags(struct loader *l, const char *const values[])
{
    memset(l->given, 0, sizeof l->given);
    for (size_t i = 0; i < ARRAY_LEN(TABLE); i++) {
        SET_SOURCE(l, "--%s", TABLE[i].key);
        if (values[i] && !assign(l, &TABLE[i], values[i]))
            return false;
    }
    return true;
}

static void print_help(void)
{
    puts("Usage: tercetd [--config FILE] [--SETTING VALUE]...\n\n"
         "Runs one node of Tercet, a replicated AMQP 0-9-1 broker.\n\n"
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
    const char *path = NULL;
    for (; *envp && !path; envp++)
        path = after_prefix(*envp, VARIABLE_PREFIX "CONFIG=");
    return path && path[0] != '\0' ? path : NULL;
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
        return refuse(l, "amqps-listen and https-listen need both tls-cert and tls-key");
    if (!listens && (s->tls_cert[0] || s->tls_key[0]))
        return refuse(l, "no port would use the certificate; set amqps-listen or https-listen");
    if (s->tls_client_ca[0] && !s->amqps_listen.port)
        return refuse(l, "tls-client-ca applies to amqps-listen, which is not set");
    if (s->tls_require_client_cert && !s->tls_client_ca[0])
        return refuse(l, "tls-require-client-cert needs tls-client-ca");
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
        return refuse(l, "a cluster needs a secret, the same on every node; set TERCET_SECRET, "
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
    const char *flag_values[ARRAY_LEN(TABLE)] = {0};
    load_defaults(&l);
    bool loaded = read_flags(&l, argc, argv, flag_values) && (l.path == NULL || load_file(&l)) &&
                  load_variables(&l, envp) && load_flags(&l, flag_values) && check_together(&l);
    if (!loaded)
        return SETTINGS_REFUSED;
    if (l.settings.http_listen.port == 0)
        derive_http_listen(&l.settings);
    *out = l.settings;
    return SETTINGS_LOADED;
}
