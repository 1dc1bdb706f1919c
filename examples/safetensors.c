#include "safetensors.h"

#include <errno.h>
#include <fcntl.h>
#include <jansson.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "launch.h"

enum {
    LENGTH_BYTES = 8,
    MAX_HEADER_BYTES = 100000000 /* The format's own limit. */
};

static tsr_status map_file(const char *path, safetensors *file)
{
    const int descriptor = open(path, O_RDONLY | O_NONBLOCK);
    if (descriptor < 0)
        return tsr_fail(TSR_ERR_SYSTEM, "%s", strerror(errno));
    struct stat facts;
    const bool is_file = fstat(descriptor, &facts) == 0 && S_ISREG(facts.st_mode);
    file->bytes = is_file ? (size_t)facts.st_size : 0;
    void *mapping = mmap(NULL, file->bytes, PROT_READ, MAP_PRIVATE, descriptor, 0);
    const int error = errno;
    close(descriptor);
    file->mapping = mapping == MAP_FAILED ? NULL : mapping;
    if (!is_file)
        return tsr_fail(TSR_ERR_INVALID, "not a regular file");
    if (file->bytes < LENGTH_BYTES)
        return tsr_fail(TSR_ERR_INVALID, "%zu bytes are too few for a safetensors file",
                        file->bytes);
    return file->mapping ? TSR_OK : tsr_fail(TSR_ERR_SYSTEM, "%s", strerror(error));
}

static tsr_status read_entry(json_t *entry, const char *data, size_t data_bytes, stored_tensor *out)
{
    const char *dtype;
    json_t *shape;
    json_int_t begin;
    json_int_t end;
    json_error_t error;
    if (json_unpack_ex(entry, &error, 0, "{s:s, s:o, s:[II!]}", "dtype", &dtype, "shape", &shape,
                       "data_offsets", &begin, &end) != 0)
        return tsr_fail(TSR_ERR_INVALID, "needs dtype, shape and data_offsets: %s", error.text);
    TRY(tsr_dtype_from_text(dtype, &out->dtype));
    if (!json_is_array(shape) || json_array_size(shape) > TSR_MAX_DIMS)
        return tsr_fail(TSR_ERR_INVALID, "its shape is not a list of up to %d", TSR_MAX_DIMS);

    out->bytes = tsr_dtype_size(out->dtype);
    for (; out->ndim < (int)json_array_size(shape); out->ndim++) {
        const json_t *extent = json_array_get(shape, (size_t)out->ndim);
        out->shape[out->ndim] = json_is_integer(extent) ? json_integer_value(extent) : -1;
        if (out->shape[out->ndim] < 0 ||
            __builtin_mul_overflow(out->bytes, out->shape[out->ndim], &out->bytes))
            return tsr_fail(TSR_ERR_INVALID, "dimension %d has an impossible length", out->ndim);
    }
    if (begin < 0 || end < begin || (size_t)(end - begin) != out->bytes)
        return tsr_fail(TSR_ERR_INVALID, "its shape needs %zu bytes, but it has %lld to %lld",
                        out->bytes, begin, end);
    if ((size_t)end > data_bytes)
        return tsr_fail(TSR_ERR_INVALID, "it ends at byte %lld of only %zu; is the file cut short?",
                        end, data_bytes);
    out->data = data + begin;
    return TSR_OK;
}

static int by_position(const void *a, const void *b)
{
    const stored_tensor *x = a;
    const stored_tensor *y = b;
    if (x->data != y->data)
        return x->data < y->data ? -1 : 1;
    return x->bytes != y->bytes ? (x->bytes < y->bytes ? -1 : 1) : strcmp(x->name, y->name);
}

static tsr_status read_entries(safetensors *file, const char *data, size_t data_bytes)
{
    json_object_del(file->header, "__metadata__");
    if (json_object_size(file->header) == 0)
        return tsr_fail(TSR_ERR_INVALID, "its header lists no tensors");
    file->tensors = calloc(json_object_size(file->header), sizeof *file->tensors);
    if (!file->tensors)
        return tsr_fail(TSR_ERR_NOMEM, "no memory for its tensors");
    for (void *at = json_object_iter(file->header); at;
         at = json_object_iter_next(file->header, at)) {
        stored_tensor *tensor = &file->tensors[file->count++];
        tensor->name = json_object_iter_key(at);
        if (read_entry(json_object_iter_value(at), data, data_bytes, tensor) != TSR_OK)
            return tsr_fail(TSR_ERR_INVALID, "tensor %s: %s", tensor->name, tsr_last_error());
    }

    qsort(file->tensors, file->count, sizeof *file->tensors, by_position);
    size_t covered = 0;
    for (size_t i = 0; i < file->count; covered += file->tensors[i++].bytes)
        if (file->tensors[i].data != data + covered)
            return tsr_fail(TSR_ERR_INVALID,
                            "tensor %s overlaps the one before it, or leaves a gap",
                            file->tensors[i].name);
    if (covered != data_bytes)
        return tsr_fail(TSR_ERR_INVALID, "%zu bytes follow the last tensor", data_bytes - covered);
    return TSR_OK;
}

static tsr_status read_file(const char *path, safetensors *file)
{
    TRY(map_file(path, file));
    const unsigned char *start = file->mapping;
    uint64_t length = 0;
    for (int i = 0; start && i < LENGTH_BYTES; i++)
        length |= (uint64_t)start[i] << 8 * i;
    if (length > file->bytes - LENGTH_BYTES || length > MAX_HEADER_BYTES)
        return tsr_fail(TSR_ERR_INVALID,
                        "not a safetensors file, or cut short: it has %zu bytes and claims a "
                        "header of %llu",
                        file->bytes, (unsigned long long)length);

    const char *header = (const char *)start + LENGTH_BYTES;
    json_error_t error;
    file->header = json_loadb(header, length, JSON_REJECT_DUPLICATES, &error);
    if (!file->header)
        return tsr_fail(TSR_ERR_INVALID, "its header is not JSON: %s", error.text);
    return read_entries(file, header + length, file->bytes - LENGTH_BYTES - length);
}

tsr_status safetensors_open(const char *path, safetensors *out)
{
    *out = (safetensors){0};
    const tsr_status status = read_file(path, out);
    return status == TSR_OK ? TSR_OK : tsr_fail(status, "%s: %s", path, tsr_last_error());
}

void safetensors_close(safetensors *file)
{
    if (file->mapping)
        munmap(file->mapping, file->bytes);
    json_decref(file->header);
    free(file->tensors);
}
