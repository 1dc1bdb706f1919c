#include "base/memory.h"
#include "checkpoint/header.h"
#include "checkpoint/io.h"
#include "checkpoint/members.h"

/* Links are followed, as the hub's cache needs, so only the name is judged. */
static bool stays_inside(const char *name)
{
    for (const char *dots = name; (dots = strstr(dots, "..")); dots++)
        if ((dots == name || dots[-1] == '/') && (!dots[2] || dots[2] == '/'))
            return false;
    return *name && *name != '/';
}

static bool is_text(const void *item, const void *key)
{
    return strcmp(item, key) == 0;
}

/* `seen` owns the name of each file so far. */
static tsr_status add_entry(tsri_index *index, tsri_table *seen, const char *name, const char *file)
{
    tsri_list_add(&index->entries, name);
    tsri_list_add(&index->entries, file);
    uint64_t hash = tsri_hash_text(0, file);
    if (!tsri_table_find(seen, hash, is_text, file)) {
        if (!stays_inside(file))
            return REFUSE("its file \"%.200s\" is not inside the folder", file);
        if (seen->count == TSRI_MAX_FILES)
            return REFUSE("more files than the limit of %d", TSRI_MAX_FILES);
        TSRI_TRY(tsri_table_reserve(seen, seen->count + 1));
        char *copy = tsri_strdup(file);
        if (!copy)
            return TSR_ERR_NOMEM;
        tsri_table_insert(seen, hash, copy);
        tsri_list_add(&index->files, file);
        tsri_list_add(&index->files, name);
    }
    return index->entries.failed || index->files.failed ? TSR_ERR_NOMEM : TSR_OK;
}

tsr_status tsri_index_parse(const char *text, size_t bytes, const char *path, tsri_index *out)
{
    *out = (tsri_index){0};
    tsri_json root;
    TSRI_TRY(tsri_json_parse(text, bytes, path, &root));
    tsri_json map = member(&root, "weight_map");
    if (map.kind != TSRI_JSON_OBJECT)
        return REFUSE("%s: not an index: it has no weight_map", path);
    tsri_json metadata = member(&root, "metadata");
    tsri_json total = member(&metadata, "total_size");
    out->has_total = total.kind && tsri_json_unsigned(&total, &out->total_size) == TSR_OK;

    tsri_table seen = {0};
    tsr_status status = TSR_OK;
    tsri_json key;
    tsri_json value;
    for (tsri_json_cursor at = tsri_json_enter(&map);
         status == TSR_OK && next_member(&map, &at, &key, &value);) {
        char *name = NULL;
        char *file = NULL;
        if ((status = tsri_json_string(&key, &name)) == TSR_OK &&
            (status = tsri_json_string(&value, &file)) == TSR_OK &&
            (status = add_entry(out, &seen, name, file)) != TSR_OK)
            tsr_fail(status, "%s: tensor \"%.200s\": %s", path, name, tsr_last_error());
        free(name);
        free(file);
    }
    tsri_table_free(&seen, free);
    return status;
}

void tsri_index_finish(tsri_index *index)
{
    free(index->entries.data);
    free(index->files.data);
}
