/* RocksDB's options and compactions, which change nothing that a reader of the map can see.
 * Its header stays out, so that one line can stand for a function with any parameters. */
#include <stddef.h>

#define NO_EFFECT(name)                                                                            \
    void *rocksdb_##name(void);                                                                    \
    void *rocksdb_##name(void)                                                                     \
    {                                                                                              \
        return nullptr;                                                                            \
    }

NO_EFFECT(cancel_all_background_work)
NO_EFFECT(compact_range_opt)
NO_EFFECT(compactoptions_create)
NO_EFFECT(compactoptions_destroy)
NO_EFFECT(compactoptions_set_bottommost_level_compaction)
NO_EFFECT(compactoptions_set_exclusive_manual_compaction)
NO_EFFECT(create_default_env)
NO_EFFECT(env_destroy)
NO_EFFECT(env_set_background_threads)
NO_EFFECT(flushoptions_create)
NO_EFFECT(flushoptions_destroy)
NO_EFFECT(disable_file_deletions)
NO_EFFECT(enable_file_deletions)
NO_EFFECT(options_set_use_direct_reads)
NO_EFFECT(options_set_compression)
NO_EFFECT(options_set_info_log_level)
NO_EFFECT(options_set_keep_log_file_num)
NO_EFFECT(options_set_level_compaction_dynamic_level_bytes)
NO_EFFECT(options_set_max_bytes_for_level_base)
NO_EFFECT(options_set_max_manifest_file_size)
NO_EFFECT(options_set_max_open_files)
NO_EFFECT(options_set_stats_dump_period_sec)
NO_EFFECT(options_set_stats_persist_period_sec)
NO_EFFECT(options_set_table_cache_numshardbits)
NO_EFFECT(options_set_target_file_size_base)
NO_EFFECT(options_set_use_direct_io_for_flush_and_compaction)
NO_EFFECT(options_set_write_buffer_size)
NO_EFFECT(readoptions_set_fill_cache)
NO_EFFECT(writeoptions_create)
NO_EFFECT(writeoptions_destroy)
NO_EFFECT(writeoptions_disable_WAL)
