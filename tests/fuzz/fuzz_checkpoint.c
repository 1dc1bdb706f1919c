/* Any header or index is refused with its file's name, or describes data that can be cut into
 * chunks and that a header of Tessera's describes alike. An input is the length of the data, in
 * decimal, then a form feed and the text. The text is also read as a config.json. */
#include "checkpoint/chunks.h"
#include "checkpoint/config.h"
#include "checkpoint/header.h"
#include "checkpoint/io.h"
#include "checkpoint/slabs.h"
#include "checkpoint/weights.h"
#include "fuzz.h"

/* NULL if the header is refused. */
static tsr_checkpoint *parse(const char *text, size_t bytes, uint64_t data_bytes, bool verifies)
{
    tsr_checkpoint *catalog;
    CHECK(tsri_catalog_create("folder", &catalog) == TSR_OK);
    CHECK(tsri_catalog_add_file(catalog, "file", false) == TSR_OK);
    catalog->verifies = verifies;
    char *copy = malloc(bytes);
    CHECK(copy);
    memcpy(copy, text, bytes);
    tsri_origin origin;
    tsri_text ties = {0};
    tsr_status status = tsri_header_parse(catalog, copy, bytes, data_bytes, &origin, &ties);
    free(origin.extra.data);
    free(ties.data);
    free(copy);
    if (status == TSR_OK)
        return catalog;
    CHECK(strncmp(tsr_last_error(), "folder/file:", 12) == 0);
    tsr_checkpoint_close(catalog);
    return NULL;
}

/* The slabs of a weight tile each of its parts. */
static void check_slabs(tsr_checkpoint *catalog)
{
    CHECK(tsri_weights_find(catalog) == TSR_OK);
    for (size_t i = 0; i < catalog->weight_count; i++)
        catalog->weights[i]->made_from = TSR_BF16;
    tsri_chunks chunks;
    CHECK(tsri_chunks_cut(catalog, &(tsri_cutting){.longest = TSRI_BLOCK_BYTES, .sharers = 1},
                          &chunks) == TSR_OK);
    for (size_t i = 0; i < catalog->weight_count; i++) {
        uint64_t covered[TSRI_ROLES] = {0};
        const size_t *first = &chunks.first[catalog->stored_count + i];
        for (size_t chunk = first[0]; chunk < first[1]; chunk++) {
            const tsri_slab slab = tsri_slab_of(&chunks.items[chunk]);
            for (int role = 0; role < TSRI_ROLES; role++) {
                const tsri_slab_part *part = &slab.parts[role];
                CHECK(!part->is_first || part->range.offset == covered[role]);
                covered[role] += part->is_first ? part->range.bytes : 0;
            }
        }
        for (int role = 0; role < TSRI_ROLES; role++) {
            const tsri_stored *part = catalog->weights[i]->parts[role];
            CHECK(covered[role] == (part ? part->listed.bytes : 0));
        }
    }
    tsri_chunks_finish(&chunks);
}

static void check_catalog(const tsr_checkpoint *catalog, uint64_t data_bytes)
{
    const tsri_cutting how = {.longest = 3 * TSRI_BLOCK_BYTES, .sharers = 3};
    tsri_chunks chunks;
    uint64_t total = 0;
    bool can_be_written = true;
    CHECK(tsri_chunks_cut(catalog, &how, &chunks) == TSR_OK);
    for (const tsri_chunk *chunk = chunks.items; chunk && chunk < chunks.items + chunks.count;
         chunk++) {
        size_t size = tsr_dtype_size(chunk->tensor->listed.info.dtype);
        CHECK((size_t)tsr_layout_local_count(chunk->layout, 0) * size == chunk->bytes);
        total += chunk->bytes;
    }
    tsri_chunks_finish(&chunks);
    for (size_t i = 0; i < catalog->stored_count; i++) {
        const tsr_tensor_info *info = &catalog->tensors[i]->listed.info;
        can_be_written &= info->dtype && strcmp(info->name, TSRI_METADATA) != 0;
    }
    if (!can_be_written)
        return;
    CHECK(total == data_bytes);
    tsri_text header = {0};
    CHECK(tsri_header_print(catalog, 0, 1, &header) == TSR_OK);
    tsr_checkpoint *again =
        parse(header.data + TSRI_LENGTH_BYTES, header.length - TSRI_LENGTH_BYTES, data_bytes, true);
    CHECK(again && tsri_catalog_hash(again) == tsri_catalog_hash(catalog));
    tsr_checkpoint_close(again);
    free(header.data);
}

static void check_index(const char *text, size_t bytes)
{
    tsri_index index;
    if (tsri_index_parse(text, bytes, "index", &index) != TSR_OK)
        CHECK(strncmp(tsr_last_error(), "index:", 6) == 0);
    for (const char *file = NULL; (file = tsri_list_next(&index.files, file));
         file = tsri_list_next(&index.files, file))
        CHECK(*file != '/' && strncmp(file, "../", 3) != 0 && !strstr(file, "/../"));
    tsri_index_finish(&index);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const char *feed = memchr(data, '\f', size);
    if (!feed)
        return 0;
    uint64_t data_bytes = 0;
    for (const char *digit = (const char *)data; digit < feed; digit++)
        data_bytes = (data_bytes * 10 + (*digit & 15)) % 10000000;
    size_t bytes = size - (size_t)(feed + 1 - (const char *)data);
    for (int verifies = 0; verifies <= 1; verifies++) {
        tsr_checkpoint *catalog = parse(feed + 1, bytes, data_bytes, verifies);
        if (catalog) {
            check_catalog(catalog, data_bytes);
            check_slabs(catalog);
        }
        tsr_checkpoint_close(catalog);
    }
    check_index(feed + 1, bytes);
    tsri_config config;
    CHECK(tsri_config_parse(feed + 1, bytes, "config", &config) == TSR_OK);
    CHECK(config.is_quantized || !config.count);
    return 0;
}
