# broker/store/page_files.c: a checkpoint names pages that have not been synced.
s/fdatasync(files->fd) == 0/true/
