#include "trace/foreign.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/json.h"
#include "base/status.h"

enum {
    HEAD_BYTES = 4096,
    PICKLE_PROTOCOL_OPCODE = 0x80
};

/* A dump starts with its groups or with its entries, whichever PyTorch's version puts first. */
static bool has_recorder_key(const char *head, size_t length)
{
    static const char *const keys[] = {"pg_config", "profiling_name", "collective_seq_id"};
    for (size_t key = 0; key < sizeof keys / sizeof *keys; key++)
        for (size_t at = 0; at + strlen(keys[key]) <= length; at++)
            if (memcmp(head + at, keys[key], strlen(keys[key])) == 0)
                return true;
    return false;
}

/* Tessera's JSON has c10d's keys too, so only the whole object tells them apart. */
static tsr_status refuse_json(const char *path)
{
    char *text = NULL;
    size_t length;
    tsri_json object;
    tsr_status status = tsri_json_read_file(path, &text, &length);
    if (status != TSR_OK)
        return status == TSR_ERR_NOMEM ? status : TSR_OK;
    const bool is_torch = tsri_json_parse(text, length, path, &object) == TSR_OK &&
                          tsri_json_find(&object, "pg_config").kind &&
                          !tsri_json_find(&object, "trace_version").kind &&
                          !tsri_json_find(&object, "job").kind;
    free(text);
    if (!is_torch)
        return TSR_OK;
    return tsri_fail(TSR_ERR_INVALID,
                     "%.200s is a JSON dump of PyTorch's flight recorder, not of Tessera's; "
                     "PyTorch's torchfrtrace reads such dumps, in their pickle form",
                     path);
}

tsr_status tsri_refuse_torch_dump(const char *path)
{
    struct stat info;
    FILE *file = stat(path, &info) == 0 && S_ISREG(info.st_mode) ? fopen(path, "rb") : NULL;
    if (!file)
        return TSR_OK;
    char head[HEAD_BYTES];
    const size_t length = fread(head, 1, sizeof head, file);
    (void)fclose(file);
    if (!has_recorder_key(head, length))
        return TSR_OK;
    if ((unsigned char)head[0] != PICKLE_PROTOCOL_OPCODE)
        return refuse_json(path);
    return tsri_fail(TSR_ERR_INVALID,
                     "%.200s is a pickle in the format of PyTorch's flight recorder; give its "
                     "directory to PyTorch's torchfrtrace. Tessera's dumps are named rank_N.json",
                     path);
}
