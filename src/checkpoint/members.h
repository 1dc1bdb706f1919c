/* The members of the JSON objects in headers and indexes. */
#ifndef TSRI_CHECKPOINT_MEMBERS_H
#define TSRI_CHECKPOINT_MEMBERS_H

#include <string.h>

#include "base/json.h"
#include "base/status.h"

#define REFUSE(...) tsri_fail(TSR_ERR_INVALID, __VA_ARGS__)

/* Other readers match keys exactly, and so must this one. */
static inline bool is_key(const tsri_json *key, const char *name)
{
    size_t length = strlen(name);
    return (size_t)(key->end - key->begin) == length + 2 && !memcmp(key->begin + 1, name, length);
}

static inline bool next_member(const tsri_json *object, tsri_json_cursor *cursor, tsri_json *key,
                               tsri_json *value)
{
    return tsri_json_step(object, cursor, key) && tsri_json_step(object, cursor, value);
}

/* Absent if `object` is not one, or lacks the key. */
static inline tsri_json member(const tsri_json *object, const char *name)
{
    tsri_json key;
    tsri_json value;
    tsri_json_cursor cursor = tsri_json_enter(object);
    while (object->kind == TSRI_JSON_OBJECT && next_member(object, &cursor, &key, &value))
        if (is_key(&key, name))
            return value;
    return (tsri_json){.file = object->file, .line = object->line};
}

#endif
