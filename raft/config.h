/* raft/config.h: arithmetic on a group's list of members. */
#pragma once
#include "raft/raft.h"

/* nullptr if `id` is not a member. */
const struct raft_member *raft_config_find(const struct raft_config *config, uint32_t id);
bool raft_config_is_voter(const struct raft_config *config, uint32_t id);
uint32_t raft_config_voters(const struct raft_config *config);
uint32_t raft_config_majority(const struct raft_config *config);
/* How many voters other than `except` are listed before `id`. */
uint32_t raft_config_rank(const struct raft_config *config, uint32_t id, uint32_t except);
/* True if it has a voter, and its ids are real and distinct. */
bool raft_config_is_valid(const struct raft_config *config);
/* True if at most one voter comes or goes, so that any majorities of the two overlap. */
bool raft_config_is_one_step(const struct raft_config *from, const struct raft_config *to);
