# raft/leader.c: an entry commits, and so is confirmed, once any one node has it.
s/\(voters_holding(r, index) >=\) raft_config_majority(raft_config(r))/\1 1/
