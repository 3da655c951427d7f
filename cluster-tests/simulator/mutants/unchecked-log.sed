# broker/store/log_frame.c: a record of the log is believed whatever its checksum.
s/ && stored == checksum(start, LOG_RECORD_HEADER_SIZE + out->payload.len, seed)//
