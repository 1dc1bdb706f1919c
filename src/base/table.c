/* Open addressing with linear probing. */
#include "base/table.h"

#include <string.h>

#include "base/integer.h"
#include "base/memory.h"
#include "base/status.h"

enum {
    LEAST_CAPACITY = 16
};

/* The hash is mixed again, since it may be a plain integer or an address. */
static size_t first_slot(const tsri_table *table, uint64_t hash)
{
    return tsri_hash(0, hash) & (table->capacity - 1);
}

static size_t next_slot(const tsri_table *table, size_t at)
{
    return (at + 1) & (table->capacity - 1);
}

void *tsri_table_find(const tsri_table *table, uint64_t hash, tsri_table_match match,
                      const void *key)
{
    if (table->count == 0)
        return NULL;
    for (size_t at = first_slot(table, hash);; at = next_slot(table, at)) {
        const tsri_table_slot *slot = &table->slots[at];
        if (!slot->item || (slot->hash == hash && (!match || match(slot->item, key))))
            return slot->item;
    }
}

void tsri_table_insert(tsri_table *table, uint64_t hash, const void *item)
{
    size_t at = first_slot(table, hash);
    while (table->slots[at].item)
        at = next_slot(table, at);
    table->slots[at] = (tsri_table_slot){hash, (void *)item};
    table->count++;
}

tsr_status tsri_table_reserve(tsri_table *table, size_t count)
{
    if (count <= table->capacity / 2)
        return TSR_OK;
    size_t capacity = LEAST_CAPACITY;
    while (capacity / 2 < count && capacity <= SIZE_MAX / 2)
        capacity *= 2;
    tsri_table_slot *slots = tsri_calloc(capacity, sizeof *slots);
    if (!slots)
        return TSR_ERR_NOMEM;
    tsri_table_slot *old = table->slots;
    size_t old_capacity = table->capacity;
    table->count = 0;
    table->capacity = capacity;
    table->slots = slots;
    for (size_t at = 0; at < old_capacity; at++)
        if (old[at].item)
            tsri_table_insert(table, old[at].hash, old[at].item);
    free(old);
    return TSR_OK;
}

tsr_status tsri_table_add(tsri_table *table, uint64_t hash, const void *item)
{
    TSRI_TRY(tsri_table_reserve(table, table->count + 1));
    tsri_table_insert(table, hash, item);
    return TSR_OK;
}

void tsri_table_free(tsri_table *table, void (*destroy)(void *item))
{
    for (size_t at = 0; destroy && at < table->capacity; at++)
        if (table->slots[at].item)
            destroy(table->slots[at].item);
    free(table->slots);
    *table = (tsri_table){0};
}

uint64_t tsri_hash_bytes(uint64_t hash, const void *data, size_t bytes)
{
    const char *at = data;
    hash = tsri_hash(hash, bytes);
    for (uint64_t word; bytes >= sizeof word; at += sizeof word, bytes -= sizeof word) {
        memcpy(&word, at, sizeof word);
        hash = tsri_hash(hash, word);
    }
    uint64_t rest = 0;
    if (bytes > 0)
        memcpy(&rest, at, bytes);
    return tsri_hash(hash, rest);
}

uint64_t tsri_hash_text(uint64_t hash, const char *text)
{
    return tsri_hash_bytes(hash, text, strlen(text));
}
