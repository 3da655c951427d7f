# broker/replica/stream_cursor.c: a stream's reader misses a message when it changes replica.
s/window->offset = cursor->next_offset;/window->offset = cursor->next_offset + 1;/
