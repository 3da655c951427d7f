# broker/cluster/lease.c: a declare is answered without waiting for the other nodes.
s/return c->lease.visible_version;/return catalog_version(c->catalog);/
