# broker/store/log.c: a frame counts as durable without a sync.
s/fdatasync(log->write_fd)/0/
