/* Vhosts, users, and what they may do. */
#include "broker/ctl/fields.h"
#include "broker/ctl/form.h"
#include "broker/ctl/input.h"
#include "broker/ctl/resources.h"

#define USERS "/api/users"
#define USER USERS "/{}"
#define ABOUT_PASSWORD "It asks for the password, or takes the one line on the standard input."

/* Takes over `user`. */
static enum outcome put_with_new_password(struct ctl *ctl, json_t *user)
{
    json_t *password, *body = json_pack("{sO}", "tags", json_object_get(user, "tags"));
    json_decref(user);
    enum outcome outcome = input_password(&password, &ctl->failure);
    if (outcome != CTL_OK) {
        json_decref(body);
        return outcome;
    }
    json_object_set_new(body, "password", password);
    return ctl_send(ctl, EVHTTP_REQ_PUT, USER, ctl->operands, body, nullptr);
}

static enum outcome add_user(struct ctl *ctl)
{
    json_t *user;
    enum outcome outcome = ctl_get(ctl, USER, ctl->operands, nullptr);
    if (outcome == CTL_OK)
        return ctl_fail(&ctl->failure, CTL_REFUSED,
                        "there is a user '%s' already; see 'user password' and 'user tags'",
                        ctl->operands[0]);
    if (outcome == CTL_NOT_FOUND)
        outcome = form_fill(ctl, &user);
    return outcome == CTL_OK ? put_with_new_password(ctl, user) : outcome;
}

static enum outcome change_password(struct ctl *ctl)
{
    json_t *user;
    enum outcome outcome = ctl_get(ctl, USER, ctl->operands, &user);
    return outcome == CTL_OK ? put_with_new_password(ctl, user) : outcome;
}

/* A PUT replaces the whole of it, so what is not to change has to be sent back. */
static enum outcome amend(struct ctl *ctl)
{
    json_t *changes = nullptr, *whole = nullptr;
    enum outcome outcome = form_fill(ctl, &changes);
    if (outcome == CTL_OK)
        outcome = ctl_get(ctl, ctl->command->path, ctl->operands, &whole);
    json_object_update(whole, changes);
    json_decref(changes);
    return whole ? ctl_send(ctl, EVHTTP_REQ_PUT, ctl->command->path, ctl->operands, whole, nullptr)
                 : outcome;
}

/* Run again, it leaves alone what it is not told. */
static enum outcome add_vhost(struct ctl *ctl)
{
    json_t *body = nullptr, *old = nullptr, *value;
    const char *key;
    enum outcome outcome = form_fill(ctl, &body);
    if (outcome == CTL_OK)
        outcome = ctl_get(ctl, ctl->command->path, ctl->operands, &old);
    /* A PUT keeps this one by itself, and a GET shows `classic` for none. */
    json_object_del(old, "default_queue_type");
    json_object_foreach(old, key, value) if (json_object_get(body, key) && !form_is_given(ctl, key))
        json_object_set(body, key, value);
    json_decref(old);
    if (outcome == CTL_OK || outcome == CTL_NOT_FOUND)
        return ctl_send(ctl, EVHTTP_REQ_PUT, ctl->command->path, ctl->operands, body, nullptr);
    json_decref(body);
    return outcome;
}

static enum outcome clear_topic_permissions(struct ctl *ctl)
{
    const char *path = ctl->operands[1] ? "/api/topic-permissions/{vhost}/{}/{}"
                                        : "/api/topic-permissions/{vhost}/{}";
    if (ctl->operands[1] && !*ctl->operands[1])
        return ctl_fail(&ctl->failure, CTL_USAGE, "the name of the exchange is empty");
    return ctl_send(ctl, EVHTTP_REQ_DELETE, path, ctl->operands, nullptr, nullptr);
}

const struct command ACCESS_COMMANDS[] = {
    {"vhosts", .summary = "list the virtual hosts",
     LIST("/api/vhosts", "name description? tags? default_queue_type?")},
    {"vhost add", "NAME [KEY=VALUE...]", "make a virtual host, or change one",
     "Whoever makes it gets every permission in it.", "vhost add shop description='The shop'",
     .run = add_vhost, .path = "/api/vhosts/{}",
     .form = "{'description':'', 'tags':'', 'default_queue_type':''}"},
    {"vhost delete", "NAME", "delete a virtual host with all that is in it",
     .example = "vhost delete shop", .choices = "/api/vhosts", DELETE("/api/vhosts/{}")},
    {"vhost-limits", .summary = "list the limits of virtual hosts",
     LIST("/api/vhost-limits{/}", "vhost LIMITS=value")},
    {"vhost-limit set", "LIMIT NUMBER", "set max-connections or max-queues",
     .example = "vhost-limit set max-queues 500 --vhost shop",
     PUT("/api/vhost-limits/{vhost}/{}", "{'value':0}")},
    {"vhost-limit clear", "LIMIT", "lift a virtual host's limit",
     .example = "vhost-limit clear max-queues --vhost shop",
     DELETE("/api/vhost-limits/{vhost}/{}")},
    {"whoami", .summary = "show the user that tercetctl logs in as", SHOW("/api/whoami")},
    {"users", .summary = "list the users", LIST(USERS, "name tags")},
    {"user add", "NAME [KEY=VALUE...]", "make a user",
     ABOUT_PASSWORD "\nTags: administrator, monitoring, policymaker, management, impersonator.",
     "user add ann tags=monitoring", .run = add_user, .path = USER, .form = "{'tags':''}"},
    {"user password", "NAME", "change a user's password", ABOUT_PASSWORD,
     "user password ann < password.txt", .run = change_password, .choices = USERS},
    {"user tags", "NAME TAGS", "replace a user's tags",
     .example = "user tags ann monitoring,policymaker", .run = amend, .choices = USERS,
     .path = USER, .form = "{'tags':''}"},
    {"user delete", "NAME", "delete a user, and close its connections",
     .example = "user delete ann", .choices = USERS, DELETE(USER)},
    {"user-limits", .summary = "list the limits of users",
     LIST("/api/user-limits", "user LIMITS=value")},
    {"user-limit set", "USER LIMIT NUMBER", "set max-connections or max-channels",
     .example = "user-limit set ann max-connections 10", .choices = USERS,
     PUT("/api/user-limits/{}/{}", "{'value':0}")},
    {"user-limit clear", "USER LIMIT", "lift a user's limit",
     .example = "user-limit clear ann max-connections", .choices = USERS,
     DELETE("/api/user-limits/{}/{}")},
    {"permissions", .summary = "list what users may do",
     LIST("/api{/vhosts/}/permissions", "user vhost configure write read")},
    {"permission set", "USER CONFIGURE WRITE READ", "let a user into a virtual host",
     "Each is a regular expression for the names of queues and exchanges; '' allows none.",
     "permission set ann '^ann\\.' '.*' '.*' --vhost shop", .choices = USERS,
     PUT("/api/permissions/{vhost}/{}", "{'configure':'', 'write':'', 'read':''}")},
    {"permission clear", "USER", "shut a user out of a virtual host",
     .example = "permission clear ann --vhost shop", .choices = USERS,
     DELETE("/api/permissions/{vhost}/{}")},
    {"topic-permissions", .summary = "list the routing keys that users may use",
     LIST("/api{/vhosts/}/topic-permissions", "user vhost exchange write read")},
    {"topic-permission set", "USER EXCHANGE WRITE READ", "limit a user's keys on a topic exchange",
     .example = "topic-permission set ann amq.topic '^{username}\\.' '.*'", .choices = USERS,
     PUT("/api/topic-permissions/{vhost}/{}", "{'exchange':'', 'write':'', 'read':''}")},
    {"topic-permission clear", "USER [EXCHANGE]", "lift those limits, on one exchange or on all",
     .example = "topic-permission clear ann amq.topic", .run = clear_topic_permissions,
     .choices = USERS},
    {},
};
