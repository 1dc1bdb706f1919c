/* Gathers the dumps of the latest job from a directory. */
#include <dirent.h>
#include <limits.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>

#include "base/file.h"
#include "base/json.h"
#include "base/memory.h"
#include "trace/foreign.h"
#include "trace/merged.h"

typedef struct shelf {
    const tsri_dump **dumps;
    size_t count;
    size_t capacity;
} shelf;

/* N for "rank_N.json", or -1. */
static int rank_in_name(const char *name)
{
    if (strncasecmp(name, "rank_", 5) != 0)
        return -1;
    size_t digits = strspn(name + 5, "0123456789");
    if (digits == 0 || digits > 7 || strcasecmp(name + 5 + digits, ".json") != 0)
        return -1;
    return (int)strtol(name + 5, NULL, 10);
}

static tsr_status read_file(tsr_trace *trace, const char *path, int rank, tsri_dump **dump)
{
    struct stat info;
    if (stat(path, &info) == 0 && !S_ISREG(info.st_mode))
        return tsri_fail(TSR_ERR_INVALID, "%s is not a regular file", path);
    char *text;
    size_t length;
    TSRI_TRY(tsri_json_read_file(path, &text, &length));
    tsr_status status = tsri_dump_read(path, text, length, &trace->arena, dump);
    free(text);
    if (status == TSR_OK && (*dump)->rank != rank)
        return tsri_fail(TSR_ERR_INVALID, "%s holds the dump of rank %d", path, (*dump)->rank);
    return status;
}

/* Reports the error that reading the file has just given. */
static tsr_status add_unreadable(tsr_trace *trace, const char *path, int rank)
{
    char why[TSRI_MESSAGE_BYTES];
    (void)snprintf(why, sizeof why, "%s", tsr_last_error());
    tsr_status status = tsri_refuse_torch_dump(path);
    if (status == TSR_ERR_NOMEM || !tsri_add_finding(trace, TSRI_FOUND_BAD_DUMP, false, rank,
                                                     "left a dump that cannot be read: %s",
                                                     status == TSR_OK ? why : tsr_last_error()))
        return TSR_ERR_NOMEM;
    return TSR_OK;
}

static tsr_status add_file(tsr_trace *trace, const char *directory, const char *name, shelf *found)
{
    int rank = rank_in_name(name);
    if (rank < 0)
        return TSR_OK;
    char path[PATH_MAX + NAME_MAX + 2];
    (void)snprintf(path, sizeof path, "%s/%s", directory, name);
    tsri_dump *dump = NULL;
    tsr_status status = read_file(trace, path, rank, &dump);
    if (status == TSR_ERR_NOMEM)
        return status;
    if (status != TSR_OK)
        return add_unreadable(trace, path, rank);
    const tsri_dump **dumps =
        tsri_grow(found->dumps, &found->capacity, found->count + 1, sizeof *dumps);
    if (!dumps)
        return TSR_ERR_NOMEM;
    dumps[found->count++] = dump;
    found->dumps = dumps;
    return TSR_OK;
}

/* PyTorch's dumps may have any name. */
static tsr_status refuse_torch_dumps(DIR *stream, const char *directory)
{
    rewinddir(stream);
    for (const struct dirent *file; (file = readdir(stream));) {
        char path[PATH_MAX + NAME_MAX + 2];
        (void)snprintf(path, sizeof path, "%s/%s", directory, file->d_name);
        TSRI_TRY(tsri_refuse_torch_dump(path));
    }
    return TSR_OK;
}

static tsr_status read_directory(tsr_trace *trace, const char *directory, shelf *found)
{
    TSRI_TRY(tsri_refuse_torch_dump(directory));
    DIR *stream = opendir(directory);
    if (!stream)
        return tsri_file_fail("open the directory", directory);
    tsr_status status = TSR_OK;
    for (const struct dirent *file; status == TSR_OK && (file = readdir(stream));)
        status = add_file(trace, directory, file->d_name, found);
    if (status == TSR_OK && !found->count)
        status = refuse_torch_dumps(stream, directory);
    (void)closedir(stream);
    TSRI_TRY(status);
    if (found->count)
        return tsri_trace_set_dumps(trace, found->count, found->dumps);
    if (trace->finding_count)
        return tsri_fail(TSR_ERR_INVALID, "no dump can be read; rank %d %s",
                         trace->findings[0].rank, trace->findings[0].predicate);
    return tsri_fail(TSR_ERR_INVALID, "%s has no file named rank_N.json", directory);
}

/* A rank that is killed leaves in place whatever an earlier job wrote under its name. */
tsr_status tsri_trace_set_dumps(tsr_trace *trace, size_t count, const tsri_dump *const *dumps)
{
    const tsri_dump *latest = dumps[0];
    for (size_t i = 1; i < count; i++)
        latest = dumps[i]->dumped > latest->dumped ? dumps[i] : latest;
    trace->size = latest->size;
    trace->dumps = tsri_trace_array(&trace->arena, (size_t)trace->size, sizeof *trace->dumps);
    if (!trace->dumps)
        return TSR_ERR_NOMEM;
    for (size_t i = 0; i < count; i++) {
        int rank = dumps[i]->rank;
        bool same_job = dumps[i]->job == latest->job && dumps[i]->size == latest->size;
        if (same_job && trace->dumps[rank])
            return tsri_fail(TSR_ERR_INVALID, "two files hold the dump of rank %d", rank);
        if (same_job)
            trace->dumps[rank] = dumps[i];
        else if (rank < trace->size)
            tsri_add_finding(trace, TSRI_FOUND_BAD_DUMP, false, rank,
                             "left a dump in an earlier job");
    }
    return tsri_trace_analyse(trace);
}

tsr_status tsr_trace_load(const char *directory, tsr_trace **out)
{
    TSRI_REQUIRE(out);
    *out = NULL;
    TSRI_REQUIRE(directory);
    tsr_trace *trace = tsri_calloc(1, sizeof *trace);
    if (!trace)
        return TSR_ERR_NOMEM;
    shelf found = {0};
    tsr_status status = read_directory(trace, directory, &found);
    free(found.dumps);
    if (status == TSR_OK)
        *out = trace;
    else
        tsr_trace_destroy(trace);
    return status;
}

void tsr_trace_destroy(tsr_trace *trace)
{
    if (!trace)
        return;
    (void)tsri_arena_finish(&trace->arena);
    free(trace->findings);
    free(trace);
}
