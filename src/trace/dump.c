#include "trace/dump.h"

#include <limits.h>
#include <string.h>

#include "base/file.h"
#include "trace/format.h"

tsr_status tsri_recorder_dump(const tsri_recorder *recorder, const char *directory)
{
    char path[PATH_MAX];
    if (!*directory || strlen(directory) > sizeof path - 64)
        return tsri_fail(TSR_ERR_INVALID, "the trace directory's name \"%.64s\" is too %s",
                         directory, *directory ? "long" : "short");
    (void)snprintf(path, sizeof path, "%s/torch", directory);
    TSRI_TRY(tsri_make_directories(path));
    (void)snprintf(path, sizeof path, "%s/rank_%d.json", directory, recorder->rank);
    TSRI_TRY(tsri_file_replace(path, tsri_write_json_dump, recorder));
    (void)snprintf(path, sizeof path, "%s/torch/rank_%d", directory, recorder->rank);
    return tsri_file_replace(path, tsri_write_torch_dump, recorder);
}
