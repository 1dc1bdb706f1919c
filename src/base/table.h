/* A hash table of pointers to the caller's items. The caller hashes and compares the keys. */
#ifndef TSRI_BASE_TABLE_H
#define TSRI_BASE_TABLE_H

#include <tessera/base.h>

typedef struct tsri_table_slot {
    uint64_t hash;
    void *item; /* NULL in an empty slot. */
} tsri_table_slot;

/* All zeros is an empty table. */
typedef struct tsri_table {
    size_t count;
    size_t capacity; /* 0, or a power of two that is at least twice `count`. */
    tsri_table_slot *slots;
} tsri_table;

/* Whether `item` has `key`. It is called only if their hashes are equal. */
typedef bool (*tsri_table_match)(const void *item, const void *key);

/* NULL if there is no such item. If `match` is NULL, the hash is the whole key, so an integer or
 * an address can be given as it is. */
void *tsri_table_find(const tsri_table *table, uint64_t hash, tsri_table_match match,
                      const void *key);

/* Makes room for `count` items in all. A failure leaves the table as it was. */
tsr_status tsri_table_reserve(tsri_table *table, size_t count);

/* Inserts into reserved room, with no allocation. `item` is not NULL and its key is new. */
void tsri_table_insert(tsri_table *table, uint64_t hash, const void *item);

/* Reserves room for one more item and inserts it. */
tsr_status tsri_table_add(tsri_table *table, uint64_t hash, const void *item);

/* Leaves the table empty. `destroy` is called on each item, unless it is NULL. */
void tsri_table_free(tsri_table *table, void (*destroy)(void *item));

/* tsri_hash() for any bytes, and for a string. */
uint64_t tsri_hash_bytes(uint64_t hash, const void *data, size_t bytes);
uint64_t tsri_hash_text(uint64_t hash, const char *text);

#endif
