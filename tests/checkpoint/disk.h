/* The library's calls on files, counted and made to fail. The linker puts these in their place.
 * A sync is noted but not made. */
#ifndef TESTS_CHECKPOINT_DISK_H
#define TESTS_CHECKPOINT_DISK_H

#include <stdbool.h>
#include <stddef.h>

typedef enum disk_fault {
    DISK_SOUND,
    DISK_KILLS,     /* The process is killed before the step. */
    DISK_FILLS,     /* From the step on, whatever needs room fails. A write is first cut short. */
    DISK_FAILS_ONCE /* That one step gives EIO. */
} disk_fault;

typedef struct disk_state {
    disk_fault fault;
    long fault_step; /* A step is a call that changes or syncs something. They count from 1. */
    bool has_no_links;
    bool holds_writes; /* Writes wait until disk_release(). */

    long steps;
    size_t bytes_read;
    size_t bytes_written;
    size_t most_by_one_thread; /* Of the bytes written. */
    int unsynced_renames;      /* Renames while some file had writes that were not synced. */
    int unsynced_removals;     /* Removals of weights while a rename was not synced. */
    bool has_unsynced_rename;
} disk_state;

/* Call these while no other thread uses files. */
void disk_reset(disk_state settings);
disk_state disk_now(void);

void disk_release(void);

#endif
