#include "worker.h"

#include <cblas.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    DEFAULT_THREADS = 4,
    MOST_THREADS = 256,
    EXIT_USAGE = 2
};

typedef struct possession {
    struct possession *older;
    void *object;
    void (*destroy)(worker *w, void *object);
} possession;

typedef struct settings {
    const example *example;
    bool on_gpu;
    int axis_count; /* 0 without --mesh. */
    int shape[TSR_MAX_AXES];
    int ranks;
} settings;

tsr_status worker_own(worker *w, void *object, void (*destroy)(worker *w, void *object))
{
    possession *newest = malloc(sizeof *newest);
    if (!newest) {
        destroy(w, object);
        return tsr_fail(TSR_ERR_NOMEM, "out of memory");
    }
    *newest = (possession){w->possessions, object, destroy};
    w->possessions = newest;
    return TSR_OK;
}

void worker_say(const worker *w, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    if (w->rank == 0)
        vprintf(format, arguments);
    va_end(arguments);
}

static tsr_status host_copy(const device *self, void *to, const void *from, size_t bytes)
{
    (void)self;
    memcpy(to, from, bytes);
    return TSR_OK;
}

static tsr_status host_multiply(const device *self, float alpha, block a, block b, float beta,
                                block c)
{
    (void)self;
    cblas_sgemm(CblasRowMajor, a.transposed ? CblasTrans : CblasNoTrans,
                b.transposed ? CblasTrans : CblasNoTrans, c.rows, c.columns,
                a.transposed ? a.rows : a.columns, alpha, a.data, a.columns, b.data, b.columns,
                beta, c.data, c.columns);
    return TSR_OK;
}

static tsr_status open_device(const settings *s, worker *w)
{
    w->device = (device){TSR_MEMORY_HOST, .copy = host_copy, .multiply = host_multiply};
#ifdef EXAMPLE_HAVE_CUDA
    if (s->on_gpu)
        return device_open_cuda(w->context, &w->device);
#endif
    return s->on_gpu ? tsr_fail(TSR_ERR_UNSUPPORTED, "this build has no CUDA or no cuBLAS")
                     : TSR_OK;
}

/* Without --mesh: a line, or the squarest grid. */
static tsr_status make_mesh(const settings *s, int ranks, tsr_mesh **out)
{
    if (s->axis_count > 0 && s->ranks != ranks)
        return tsr_fail(TSR_ERR_INVALID, "--mesh has %d ranks, but %d are running", s->ranks,
                        ranks);
    if (s->axis_count > 0)
        return tsr_mesh_create(s->axis_count, s->shape, NULL, NULL, out);
    if (s->example->axis_count < 2)
        return tsr_mesh_create(1, &ranks, NULL, NULL, out);
    int rows = 1;
    for (int divisor = 2; divisor * divisor <= ranks; divisor++)
        rows = ranks % divisor == 0 ? divisor : rows;
    return tsr_mesh_create(2, (int[]){rows, ranks / rows}, NULL, NULL, out);
}

static tsr_status rank_main(tsr_context *context, void *user)
{
    const settings *s = user;
    tsr_mesh *mesh = NULL;
    TRY(make_mesh(s, tsr_context_size(context), &mesh));
    worker w = {context, tsr_context_rank(context), .mesh = mesh};
    tsr_status status = open_device(s, &w);
    if (status == TSR_OK)
        status = s->example->run(&w);
    while (w.possessions) {
        possession *newest = w.possessions;
        w.possessions = newest->older;
        newest->destroy(&w, newest->object);
        free(newest);
    }
    if (w.device.close)
        w.device.close(&w.device);
    tsr_mesh_destroy(mesh);
    return status;
}

static bool read_mesh(const char *text, settings *s)
{
    char *end = NULL;
    for (s->ranks = 1; !end || *end; text = end + 1) {
        const long size = strtol(text, &end, 10);
        if (size < 1 || size > MOST_THREADS / s->ranks || !strchr("x,", *end) ||
            s->axis_count == TSR_MAX_AXES)
            return false;
        s->ranks *= s->shape[s->axis_count++] = (int)size;
    }
    return !s->example->axis_count || s->axis_count == s->example->axis_count;
}

static bool set_option(const option *options, const char *name, const char *value)
{
    for (; options && options->name; options++) {
        if (strcmp(options->name, name) == 0) {
            *options->value = value;
            return value != NULL;
        }
    }
    return false;
}

static int misuse(const example *e, const char *name, const char *value)
{
    fprintf(stderr, "error: cannot use %s %s\n%s", name, value ? value : "alone", e->usage);
    return EXIT_USAGE;
}

int example_main(const example *e, int argc, char **argv)
{
    const char *device_name = "cpu";
    const char *mesh = NULL;
    const option common[] = {{"--device", &device_name}, {"--mesh", &mesh}, {0}};
    for (int i = 1; i < argc; i += 2) {
        if (strcmp(argv[i], "--help") == 0)
            return fputs(e->usage, stdout) < 0;
        if (!set_option(common, argv[i], argv[i + 1]) &&
            !set_option(e->options, argv[i], argv[i + 1]))
            return misuse(e, argv[i], argv[i + 1]);
    }
    settings s = {e, strcmp(device_name, "cuda") == 0, .ranks = DEFAULT_THREADS};
    if (!s.on_gpu && strcmp(device_name, "cpu") != 0)
        return misuse(e, "--device", device_name);
    if (mesh && !read_mesh(mesh, &s))
        return misuse(e, "--mesh", mesh);
    return launch(s.ranks, rank_main, &s);
}
