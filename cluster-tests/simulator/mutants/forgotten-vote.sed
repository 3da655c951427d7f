# raft/disk.c: a restart keeps the term, and forgets the vote.
s/r->voted_for = voted_for;/r->voted_for = RAFT_NOBODY;/
