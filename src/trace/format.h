/* What the files that this layer writes share. Each is written an entry at a time, because a dump
 * is often taken when memory is short. Functions that give JSON give NULL when it runs out. */
#ifndef TSRI_TRACE_FORMAT_H
#define TSRI_TRACE_FORMAT_H

#include <stdio.h>

#include "base/json_write.h"
#include "trace/recorder.h"

/* Writes `prefix`, then `value`, which it releases. */
bool tsri_put_json(FILE *file, const char *prefix, json_t *value);

/* Like tsri_put_json(), but leaves out an object's braces, so that more members can follow. */
bool tsri_put_members(FILE *file, const char *prefix, json_t *object);

typedef struct tsri_group_name {
    char name[32];
    const char *description;
} tsri_group_name;

tsri_group_name tsri_trace_group_name(const tsri_trace_group *group);

/* Adds a group to c10d's `pg_config`. */
bool tsri_c10d_add_group(json_t *config, tsri_group_name name, int size, const int *members);
json_t *tsri_c10d_config(const tsri_recorder *recorder);

/* c10d's fields of an entry. Its profiling name is "BACKEND:OPERATION". */
json_t *tsri_c10d_entry(const tsri_recorder *recorder, const tsri_trace_clock *clock,
                        int64_t record_id, const tsri_trace_entry *entry, tsri_group_name group,
                        const char *profiling_name);

static inline int64_t tsri_recorder_oldest(const tsri_recorder *recorder)
{
    return recorder->recorded > recorder->capacity ? recorder->recorded - recorder->capacity : 0;
}

static inline const tsri_trace_entry *tsri_recorder_entry(const tsri_recorder *recorder,
                                                          int64_t record_id)
{
    return &recorder->ring[record_id % recorder->capacity];
}

/* Each dump is a tsri_file_writer whose source is a tsri_recorder. */
bool tsri_write_json_dump(FILE *file, const void *recorder);
bool tsri_write_torch_dump(FILE *file, const void *recorder);

#endif
