#include "broker/settings.h"

#include "proto/bytes.h"

#include <setjmp.h>
#include <stdarg.h>
#include <unistd.h>

#include <cmocka.h>

#define FILE_OF(text) .file = {(const uint8_t *)(text), sizeof(text) - 1}

struct input {
    const char *flags[5], *variables[4];
    struct bytes file;
};

struct result {
    enum settings_outcome outcome;
    struct settings settings;
    char error[SETTINGS_ERROR_SIZE];
};

static struct result load(struct input in)
{
    char path[] = "/tmp/tercet-settings-XXXXXX";
    const char *argv[ARRAY_LEN(in.flags) + 3] = {"tercetd"};
    int argc = 1;
    for (const char **flag = in.flags; *flag; flag++)
        argv[argc++] = *flag;
    if (in.file.ptr) {
        int fd = mkstemp(path);
        assert_int_equal(write(fd, in.file.ptr, in.file.len), in.file.len);
        close(fd);
        argv[argc++] = "--config";
        argv[argc++] = path;
    }
    struct result r = {};
    r.outcome = settings_load(argc, (char **)argv, (char **)in.variables, &r.settings, r.error);
    if (in.file.ptr)
        unlink(path);
    return r;
}

static struct settings must_load(struct input in)
{
    struct result r = load(in);
    assert_string_equal(r.error, "");
    assert_int_equal(r.outcome, SETTINGS_LOADED);
    return r.settings;
}

static void expect_refusal(struct input in, const char *want)
{
    struct result r = load(in);
    if (r.outcome != SETTINGS_REFUSED || !strstr(r.error, want) || strstr(r.error, "hunter"))
        fail_msg("wanted \"%s\" and no secret, got \"%s\"", want, r.error);
}

static void test_defaults_make_a_lone_node_on_loopback(void **)
{
    struct settings s = must_load((struct input){});
    char host[256];
    assert_int_equal(gethostname(host, sizeof host), 0);
    assert_string_equal(s.name, host);
    assert_string_equal(s.amqp_listen.host, "127.0.0.1");
    assert_int_equal(s.amqp_listen.port, 5672);
    assert_int_equal(s.seeds.count, 0);
    assert_string_equal(s.password, "guest");
    assert_int_equal(s.max_message_bytes, 128 * MIB);
    assert_int_equal(s.link_timeout_ms, 5000);
}

static void test_flags_beat_variables_which_beat_the_file(void **)
{
    struct settings s = must_load((struct input){
        .flags = {"--name", "flag"},
        .variables = {"TERCET_NAME=variable", "TERCET_DATA_DIR=variable", "TERCET_PORT=unknown"},
        FILE_OF("name = file\ndata-dir = file\nuser = file\n"),
    });
    assert_string_equal(s.name, "flag");
    assert_string_equal(s.data_dir, "variable");
    assert_string_equal(s.user, "file");
}

static void test_amounts_take_units(void **)
{
    const struct {
        const char *size, *duration;
        uint64_t bytes, ms;
    } cases[] = {
        {"0", "1000ms", 0, 1000},           {"4096", "1.5s", 4096, 1500},
        {"64 kib", "2 min", 65536, 120000}, {"1.5M", "1m", 1572864, 60000},
        {"5GB", "1H", 5000000000, 3600000},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        struct settings s = must_load((struct input){
            .flags = {"--log-retention", cases[i].size, "--link-timeout", cases[i].duration}});
        assert_int_equal(s.log_retention_bytes, cases[i].bytes);
        assert_int_equal(s.link_timeout_ms, cases[i].ms);
    }
}

static void test_seeds_are_names_and_addresses(void **)
{
    struct settings s = must_load(
        (struct input){.flags = {"--secret=s", "--seeds=a.example:1, 10.0.0.2:2,[::1]:65535,"}});
    assert_int_equal(s.seeds.count, 3);
    assert_string_equal(s.seeds.items[0].host, "a.example");
    assert_string_equal(s.seeds.items[1].host, "10.0.0.2");
    assert_string_equal(s.seeds.items[2].host, "::1");
    assert_int_equal(s.seeds.items[2].port, 65535);
}

static void test_files_are_read_as_people_save_them(void **)
{
    const struct {
        const char *file, *user, *secret;
    } cases[] = {
        {"\xEF\xBB\xBF[Tercet]\r\nuser = a\r\n\r\nsecret = b\r\n", "a", "b"},
        {"# one\n; two\n  USER=a\n\tsecret: b", "a", "b"},
        {"user = a b ; why\nsecret = b;c#d=\n", "a b", "b;c#d="},
        {"user = a#1\t# why\nsecret = \"b ;c #d\" # why\n", "a#1", "b ;c #d"},
        {"user = 'a' ; it's me\nsecret = ' b\"c'd '\n", "a", " b\"c'd "},
        {"log_retention = 0\nseeds = # none\n", "guest", ""},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        struct settings s = must_load((struct input){.file = bytes_of_string(cases[i].file)});
        assert_string_equal(s.user, cases[i].user);
        assert_string_equal(s.secret, cases[i].secret);
    }
}

static void test_long_values_are_read_whole_or_refused(void **)
{
    static char text[128 * KIB];
    size_t len = snprintf(text, sizeof text, "secret = s\nseeds = ");
    for (int i = 0; i < SETTINGS_MAX_SEEDS; i++)
        len += snprintf(text + len, sizeof text - len, "n%0200d:1,", i);
    struct settings s = must_load((struct input){.file = bytes_of_string(text)});
    assert_int_equal(s.seeds.count, SETTINGS_MAX_SEEDS);

    snprintf(text + len, sizeof text - len, "extra:1");
    expect_refusal((struct input){.file = bytes_of_string(text)}, "more than 64 addresses");
    snprintf(text, sizeof text, "seeds = n%0255d:1", 0);
    expect_refusal((struct input){.file = bytes_of_string(text)}, "longer than 255 bytes");
    snprintf(text, sizeof text, "password = hunter%0250d", 0);
    expect_refusal((struct input){.file = bytes_of_string(text)}, "longer than 255 bytes");
    snprintf(text, sizeof text, "\n#%070000d", 0);
    expect_refusal((struct input){.file = bytes_of_string(text)}, ":2: the line is longer");
}

static void test_a_refusal_names_source_and_cause_but_no_secret(void **)
{
    const struct {
        struct input in;
        const char *want;
    } cases[] = {
        {{.flags = {"--secert=hunter2"}}, "--secert: unknown flag"},
        {{.flags = {"--secret", "my", "hunter2"}}, "argument 3: expected a flag"},
        {{.flags = {"--secret hunter2"}}, "--secret: needs a value"},
        {{.flags = {"--name", "--secret=hunter2"}}, "--name: needs a value"},
        {{.flags = {"--name"}}, "--name: needs a value"},
        {{.flags = {"--password="}}, "password must not be empty"},
        {{.flags = {"--seeds=a:1"}}, "a cluster needs a secret"},
        {{.flags = {"--seeds=a:1,A:1"}}, "listed twice"},
        {{.flags = {"--amqp-listen=5672"}}, "expected host:port"},
        {{.flags = {"--amqp-listen=[::1]"}}, "expected host:port"},
        {{.flags = {"--amqp-listen=:5672"}}, "host is missing"},
        {{.flags = {"--amqp-listen=::1:5672"}}, "in brackets"},
        {{.flags = {"--amqp-listen=[a]:5672"}}, "not an IPv6 address"},
        {{.flags = {"--amqp-listen=1.2.3.256:1"}}, "not an IPv4 address"},
        {{.flags = {"--amqp-listen=a:65536"}}, "from 1 to 65535"},
        {{.flags = {"--amqp-listen=amqp://u:hunter2@a:1"}}, "expected host:port"},
        {{.flags = {"--max-message-size=513MiB"}}, "must be from 1B to 512MiB"},
        {{.flags = {"--checkpoint-size=63KiB"}}, "must be from 64KiB"},
        {{.flags = {"--log-retention=99999999999999999999T"}}, "must be from 0 to 1TiB"},
        {{.flags = {"--log-retention=-1"}}, "expected a size"},
        {{.flags = {"--log-retention=1,5GiB"}}, "expected a size"},
        {{.flags = {"--link-timeout=999ms"}}, "must be from 1s"},
        {{.flags = {"--config=/"}}, "Is a directory"},
        {{.variables = {"TERCET_LINK_TIMEOUT=5"}}, "TERCET_LINK_TIMEOUT: bad link-timeout '5'"},
        {{.variables = {"TERCET_SECRET=hunter2\n"}}, "secret contains a line break"},
        {{.variables = {"TERCET_CONFIG=/no/such.ini"}}, "/no/such.ini: cannot open"},
        {{FILE_OF("\nsecert = hunter2\n")}, ":2: unknown setting 'secert'"},
        {{FILE_OF("secret hunter2==\n")}, ":1: expected 'key = value'"},
        {{FILE_OF("hunter2\nname = a\n")}, ":1: expected 'key = value'"},
        {{FILE_OF("[rabbit]\nname = a\n")}, ":2: unknown section [rabbit]"},
        {{FILE_OF("name = a\nname = b\n")}, ":2: name is already set on line 1"},
        {{FILE_OF("secret = hunter2 ;x\n")}, "put the secret in quotes"},
        {{FILE_OF("password = #hunter2\n")}, "put the password in quotes"},
        {{FILE_OF("secret = \"hunter2\n")}, "does not end with the quote"},
        {{FILE_OF("secret = \"hunter\"#2\"\n")}, "which quote ends the secret"},
        {{FILE_OF("\xFF\xFEn\0=\0")}, "save it as UTF-8"},
        {{FILE_OF("secret =\u00A0hunter2\n")}, "secret has a no-break space"},
        {{FILE_OF("# old Mac\rname = a\r")}, "CR alone"},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++)
        expect_refusal(cases[i].in, cases[i].want);
}

static void test_help_and_version_need_no_valid_settings(void **)
{
    assert_int_equal(load((struct input){.flags = {"--nope", "--help"}}).outcome,
                     SETTINGS_ANSWERED);
    assert_int_equal(load((struct input){.flags = {"--version"}, FILE_OF("nope")}).outcome,
                     SETTINGS_ANSWERED);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_defaults_make_a_lone_node_on_loopback),
        cmocka_unit_test(test_flags_beat_variables_which_beat_the_file),
        cmocka_unit_test(test_amounts_take_units),
        cmocka_unit_test(test_seeds_are_names_and_addresses),
        cmocka_unit_test(test_files_are_read_as_people_save_them),
        cmocka_unit_test(test_long_values_are_read_whole_or_refused),
        cmocka_unit_test(test_a_refusal_names_source_and_cause_but_no_secret),
        cmocka_unit_test(test_help_and_version_need_no_valid_settings),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
