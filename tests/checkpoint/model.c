#include "checkpoint/model.h"

#include <dirent.h>
#include <glob.h>
#include <inttypes.h>

#include "base/integer.h"
#include "support/layouts.h"

static void encode(tsr_dtype dtype, int value, char *out)
{
    float single = (float)value;
    double wide = value;
    int64_t whole = value;
    if (dtype == TSR_F64)
        memcpy(out, &wide, 8);
    else if (dtype == TSR_I64)
        memcpy(out, &whole, 8);
    else if (dtype == TSR_F32)
        memcpy(out, &single, 4);
    else if (dtype == TSR_BF16)
        memcpy(out, (char *)&single + 2, 2);
    else
        *out = (char)value;
}

/* The global index of each local one. */
static int64_t *global_indices(const tsr_layout *layout, int rank, int dim, int64_t length)
{
    tsr_range *ranges = calloc((size_t)length, sizeof *ranges);
    int64_t *indices = calloc((size_t)length, sizeof *indices);
    size_t count = 0;
    if (!ranges || !indices || tsr_layout_ranges(layout, rank, dim, (size_t)length, ranges, &count))
        abort();
    for (size_t i = 0, at = 0; i < count; i++)
        for (int64_t index = ranges[i].begin; index < ranges[i].end; index++)
            indices[at++] = index;
    free(ranges);
    return indices;
}

static int term_of(const tsr_layout *layout, int rank, int value)
{
    if (!tsr_placement_is_partial(tsr_layout_placements(layout)[0]))
        return value;
    const tsr_mesh *mesh = tsr_layout_mesh(layout);
    return tsr_mesh_coordinate(mesh, rank, 0) ? 1 : value - (tsr_mesh_axis_size(mesh, 0) - 1);
}

static void fill(const model *m, size_t index, int version, char *data)
{
    const tsr_named_tensor *tensor = &m->tensors[index];
    const tensor_spec *spec = &m->specs[index];
    int ndim = tsr_layout_ndim(tensor->layout);
    size_t size = tsr_dtype_size(tensor->dtype);
    int64_t shape[TSR_MAX_DIMS];
    int64_t *indices[TSR_MAX_DIMS];
    (void)tsr_layout_local_shape(tensor->layout, m->rank, shape);
    for (int d = 0; d < ndim; d++)
        indices[d] = global_indices(tensor->layout, m->rank, d, shape[d]);
    uint64_t seed = (uint64_t)version;
    for (const char *c = spec->values_of ? spec->values_of : spec->name; *c; c++)
        seed = tsri_hash(seed, (uint64_t)*c);
    for (int64_t i = 0; i < (int64_t)(m->bytes[index] / size); i++) {
        uint64_t hash = seed;
        int64_t place = 0;
        int64_t rest = i;
        for (int d = ndim; d-- > 0; rest /= shape[d]) {
            hash = tsri_hash(hash, (uint64_t)indices[d][rest % shape[d]]);
            place += rest % shape[d] * m->strides[index][d];
        }
        encode(tensor->dtype, term_of(tensor->layout, m->rank, (int)(hash % 251)),
               data + (size_t)place * size);
    }
    for (int d = 0; d < ndim; d++)
        free(indices[d]);
}

static bool owns_memory(const model *m, size_t index)
{
    return m->bytes[index] && !m->traits[index].tied_to;
}

void model_fill(model *m, int version)
{
    for (size_t i = 0; i < m->count; i++) {
        if (owns_memory(m, i) && version)
            fill(m, i, version, m->tensors[i].data);
        else if (owns_memory(m, i))
            memset(m->tensors[i].data, 0xff, m->bytes[i]);
    }
}

tsr_status model_make(const tensor_spec *specs, int rank, int version, model *out)
{
    *out = (model){specs, .rank = rank};
    for (size_t i = 0; specs[i].name; i++) {
        tsr_layout *layout;
        TSRI_TRY(try_layout(specs[i].shape, specs[i].layout, &layout));
        out->count++;
        out->traits[i] = specs[i].traits;
        out->tensors[i] = (tsr_named_tensor){specs[i].name, layout, .dtype = specs[i].dtype};
        out->bytes[i] =
            (size_t)tsr_layout_local_count(layout, rank) * tsr_dtype_size(specs[i].dtype);
        if (!out->bytes[i])
            continue;
        int ndim = tsr_layout_ndim(layout);
        int64_t shape[TSR_MAX_DIMS];
        TSRI_TRY(tsr_layout_local_shape(layout, rank, shape));
        for (int64_t step = 0, stride = 1; step < ndim; step++) {
            int64_t d = specs[i].is_column_major ? step : ndim - 1 - step;
            out->strides[i][d] = stride;
            stride *= shape[d];
        }
        out->tensors[i].strides = specs[i].is_column_major ? out->strides[i] : NULL;
        out->tensors[i].data =
            specs[i].traits.tied_to ? out->tensors[i - 1].data : malloc(out->bytes[i]);
    }
    model_fill(out, version);
    return TSR_OK;
}

tsr_status model_check(const model *m, int version)
{
    for (size_t i = 0; i < m->count; i++) {
        if (!owns_memory(m, i))
            continue;
        char *wanted = malloc(m->bytes[i]);
        if (version)
            fill(m, i, version, wanted);
        else
            memset(wanted, 0xff, m->bytes[i]);
        bool is_equal = memcmp(wanted, m->tensors[i].data, m->bytes[i]) == 0;
        free(wanted);
        if (!is_equal)
            return tsr_fail(TSR_ERR_MISMATCH, "%s is not version %d on rank %d", m->specs[i].name,
                            version, m->rank);
    }
    return TSR_OK;
}

void model_free(model *m)
{
    for (size_t i = 0; i < m->count; i++) {
        tsr_layout_destroy((tsr_layout *)m->tensors[i].layout);
        if (owns_memory(m, i))
            free(m->tensors[i].data);
    }
}

static tsr_status save_model(tsr_context *context, const job *j, model *m)
{
    tsr_save_opts opts = j->save;
    opts.struct_size = sizeof opts;
    opts.traits = m->traits;
    if (m->rank != 0)
        opts.extra_text = NULL;
    model_fill(m, j->version);
    if (!j->in_background)
        return tsr_checkpoint_save(context, j->folder, m->count, m->tensors, &opts);
    tsr_save *save;
    TSRI_TRY(tsr_save_start(context, j->folder, m->count, m->tensors, &opts, &save));
    model_fill(m, 0);
    tsr_status status = tsr_save_wait(save);
    tsr_save_destroy(save);
    return status;
}

static tsr_status load_model(tsr_context *context, const job *j, model *m)
{
    tsr_checkpoint *checkpoint;
    tsr_checkpoint_opts how = {sizeof how, .no_verify = j->no_verify};
    tsr_status status = tsr_checkpoint_open(j->folder, &how, &checkpoint);
    if (status != TSR_OK)
        return tsr_context_decline(context, status);
    tsr_load_opts opts = j->load;
    opts.struct_size = sizeof opts;
    opts.traits = m->traits;
    status = tsr_checkpoint_load(context, checkpoint, m->count, m->tensors, &opts);
    tsr_checkpoint_close(checkpoint);
    return status;
}

typedef struct outcome {
    tsr_status status;
    bool call_failed;
    char message[TSRI_MESSAGE_BYTES];
} outcome;

typedef struct run {
    const job *job;
    bool saves;
    outcome outcomes[8];
} run;

static tsr_status rank_main(tsr_context *context, void *user)
{
    run *r = user;
    model m;
    if (model_make(r->job->specs, tsr_context_rank(context), 0, &m) != TSR_OK)
        abort();
    outcome *own = &r->outcomes[m.rank];
    own->status = (r->saves ? save_model : load_model)(context, r->job, &m);
    own->call_failed = own->status != TSR_OK;
    if (!own->call_failed && !r->saves)
        own->status = model_check(&m, r->job->version);
    (void)snprintf(own->message, sizeof own->message, "%s", tsr_last_error());
    model_free(&m);
    return tsr_context_barrier(context);
}

static tsr_status run_job(const job *j, bool saves)
{
    run r = {j, .saves = saves};
    assert_ok(tsr_launch_threads(j->ranks, j->context, rank_main, &r));
    const outcome *first = r.outcomes;
    for (const outcome *o = r.outcomes; o < r.outcomes + j->ranks; o++) {
        assert_int_equal(o->call_failed, r.outcomes[0].call_failed);
        for (int i = 0; i < 2 && o->call_failed && j->blamed[i]; i++)
            if (!strstr(o->message, j->blamed[i]))
                fail_msg("\"%s\" lacks \"%s\"", o->message, j->blamed[i]);
        if (first->status == TSR_OK || first->status == TSR_ERR_PEER)
            first = o;
    }
    return first->status == TSR_OK ? TSR_OK : tsr_fail(first->status, "%s", first->message);
}

tsr_status job_save(const job *j)
{
    return run_job(j, true);
}

tsr_status job_load(const job *j)
{
    return run_job(j, false);
}

test_path list_folder(const char *folder)
{
    test_path list = {""};
    struct dirent **entries;
    int count = scandir(folder, &entries, NULL, alphasort);
    assert_true(count >= 2);
    for (int i = 0; i < count; i++) {
        const char *name = entries[i]->d_name;
        size_t used = strlen(list.text);
        if (strstr(name, ".tensors"))
            (void)snprintf(list.text + used, sizeof list.text - used, "%.21s*.tensors ", name);
        else if (strcmp(name, ".") != 0 && strcmp(name, "..") != 0)
            (void)snprintf(list.text + used, sizeof list.text - used, "%.100s ", name);
        free(entries[i]);
    }
    free((void *)entries);
    return list;
}

tsr_status count_debris_as_failure(const char *folder, tsr_status status)
{
    glob_t debris;
    if (glob(test_join(folder, ".tessera-*").text, 0, NULL, &debris) != 0)
        return status;
    test_remove_directory(debris.gl_pathv[0]);
    globfree(&debris);
    return status == TSR_OK ? tsr_fail(TSR_ERR_NOMEM, "the sweep failed") : status;
}

void write_text(const char *folder, const char *name, const char *text)
{
    FILE *file = fopen(test_join(folder, name).text, "w");
    assert_non_null(file);
    assert_true(fputs(text, file) >= 0);
    assert_int_equal(fclose(file), 0);
}

int make_folder(void **state)
{
    *state = strdup(test_make_directory().text);
    return *state == NULL;
}

int remove_folder(void **state)
{
    test_remove_directory(*state);
    free(*state);
    return 0;
}
