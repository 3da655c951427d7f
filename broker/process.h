/* broker/process.h: the process as a whole. These may be called from any thread. */
#pragma once

/* Borrows the arguments for good. */
void process_init(char *const argv[]);
/* As if it were killed and started again, but under the same process id. */
[[noreturn]] void process_restart(void);
void process_note_stopping(void);
/* Runs it on a thread that gives way to the event loop, as do any that it starts, and waits. */
void process_run_in_background(void (*run)(void *argument), void *argument);
/* For a thread that cannot go on yet. Exits if the node is to stop, as a crash loses nothing. */
void process_pause(void);
