#include "bench/tuning_file.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>

#include "bench/results.h"
#include "common/files.h"

enum {
    FILE_VERSION = 2 /* It adds reduce, gather and scatter, which every tuning has. */
};

static tsr_status read_existing(const char *path, json_t **out)
{
    char *text;
    size_t bytes;
    const tsr_status status = file_read(path, &text, &bytes);
    if (status == TSR_OK) {
        const size_t mark = file_mark_bytes(text, bytes);
        *out = json_loadb(text + mark, bytes - mark, JSON_REJECT_DUPLICATES, NULL);
    }
    free(text);
    const json_t *version = results_member(*out, "version");
    const double number = version ? json_number_value(version) : FILE_VERSION;
    if (status == TSR_OK &&
        (number < 1 || number > FILE_VERSION || !json_is_array(results_member(*out, "topologies"))))
        return tsr_fail(TSR_ERR_INVALID,
                        "%s is not a tuning file of version 1 to %d; give -o another", path,
                        FILE_VERSION);
    return status;
}

/* As the file spells it, since the library reads keys in any letter case. */
static const char *version_key(json_t *file)
{
    const char *key;
    json_t *value;
    json_object_foreach(file, key, value)
    {
        if (!strcasecmp(key, "version"))
            return key;
    }
    return "version";
}

tsr_status tuning_file_open(const char *path, json_t **out)
{
    struct stat info;
    tsr_status status = file_check_writable(path);
    if (status == TSR_OK && stat(path, &info) == 0 && S_ISREG(info.st_mode) && info.st_size > 0)
        status = read_existing(path, out);
    else
        *out = json_pack("{sis[]}", "version", FILE_VERSION, "topologies");
    if (status == TSR_OK &&
        json_object_set_new(*out, version_key(*out), json_integer(FILE_VERSION)))
        return tsr_fail(TSR_ERR_NOMEM, "no memory for the tuning");
    return status;
}

tsr_status tuning_file_save(const char *path, const json_t *file)
{
    char *text = json_dumps(file, JSON_INDENT(2) | JSON_REAL_PRECISION(4));
    const tsr_status status =
        text ? file_save_text(path, text) : tsr_fail(TSR_ERR_NOMEM, "no memory for the tuning");
    free(text);
    return status;
}

json_t *tuning_file_new_entry(json_t *file, const char *topology)
{
    json_t *list = results_member(file, "topologies");
    for (size_t i = json_array_size(list); i-- > 0;) {
        const char *name = json_string_value(results_member(json_array_get(list, i), "topology"));
        if (name && !strcmp(name, topology))
            json_array_remove(list, i);
    }
    json_t *entry = json_pack("{ss}", "topology", topology);
    return json_array_append_new(list, entry) == 0 ? entry : NULL;
}
