#include "raft/config.h"

const struct raft_member *raft_config_find(const struct raft_config *config, uint32_t id)
{
    for (uint32_t i = 0; i < config->count; i++)
        if (config->members[i].id == id)
            return &config->members[i];
    return nullptr;
}

bool raft_config_is_voter(const struct raft_config *config, uint32_t id)
{
    const struct raft_member *member = raft_config_find(config, id);
    return member && member->voter;
}

uint32_t raft_config_voters(const struct raft_config *config)
{
    uint32_t voters = 0;
    for (uint32_t i = 0; i < config->count; i++)
        voters += config->members[i].voter;
    return voters;
}

uint32_t raft_config_majority(const struct raft_config *config)
{
    return raft_config_voters(config) / 2 + 1;
}

uint32_t raft_config_rank(const struct raft_config *config, uint32_t id, uint32_t except)
{
    uint32_t rank = 0;
    for (uint32_t i = 0; i < config->count && config->members[i].id != id; i++)
        rank += config->members[i].voter && config->members[i].id != except;
    return rank;
}

bool raft_config_is_valid(const struct raft_config *config)
{
    if (config->count > RAFT_MAX_MEMBERS)
        return false;
    for (uint32_t i = 0; i < config->count; i++) {
        const struct raft_member *member = &config->members[i];
        if (member->id == RAFT_NOBODY || raft_config_find(config, member->id) != member)
            return false;
    }
    return raft_config_voters(config) > 0;
}

static uint32_t voters_only_in(const struct raft_config *config, const struct raft_config *other)
{
    uint32_t count = 0;
    for (uint32_t i = 0; i < config->count; i++)
        count += config->members[i].voter && !raft_config_is_voter(other, config->members[i].id);
    return count;
}

bool raft_config_is_one_step(const struct raft_config *from, const struct raft_config *to)
{
    return voters_only_in(from, to) + voters_only_in(to, from) <= 1;
}
