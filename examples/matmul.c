/* C = A B, sharded in three ways. Each rank multiplies its own parts with BLAS, and Tessera moves
 * the result to where it is wanted.
 *
 *     matmul                 4 ranks as threads
 *     mpirun -np 3 matmul    any number of processes
 *     matmul --device cuda   on GPUs, with cuBLAS; under mpirun, over NCCL */
#include <cblas.h>
#include <stdio.h>
#include <string.h>

#include <tessera/dtensor.h>

#include "launch.h"
#include "matmul_cuda.h"

/* Four ranks divide none of these evenly. */
enum {
    M = 50,
    K = 70,
    N = 30
};

enum {
    A,
    B,
    C,
    WANTED,
    ROLES
};

static const int64_t shapes[ROLES][2] = {{M, K}, {K, N}, {M, N}, {M, N}};
static const char *const role_names[ROLES] = {"A", "B", "C", "wanted"};

/* The placements of A and B decide that of C. If K is split, each rank has one term of a sum. */
static const struct strategy {
    const char *name;
    const char *placements[ROLES];
} strategies[] = {
    {"Row-parallel", {"S0", "R", "S0", "R"}},
    {"Column-parallel", {"R", "S1", "S1", "S0"}},
    {"Contracted dimension", {"S1", "S0", "P", "S0"}},
};

typedef struct problem {
    float a[M * K];
    float b[K * N];
    float product[M * N];
    bool on_gpu;
} problem;

typedef struct sharded {
    tsr_layout *layouts[ROLES];
    tsr_dtensor *tensors[ROLES];
} sharded;

static void multiply(int m, int k, int n, const float *a, const float *b, float *c)
{
    if (m > 0 && k > 0 && n > 0)
        cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasNoTrans, m, n, k, 1, a, k, b, n, 0, c, n);
}

static tsr_status make_layout(const tsr_mesh *mesh, int role, const char *text, tsr_layout **out)
{
    int count;
    tsr_placement *placements;
    TRY(tsr_placements_from_text(text, &count, &placements));
    const tsr_status status =
        tsr_layout_create(mesh, 2, shapes[role], count, placements, NULL, out);
    tsr_placements_free(placements);
    return status;
}

static tsr_status show(const struct strategy *strategy, const sharded *s, int ranks)
{
    printf("%s\n", strategy->name);
    for (int role = 0; role < ROLES; role++) {
        printf("  %-6s %2lldx%lld as %-2s  local shapes:", role_names[role],
               (long long)shapes[role][0], (long long)shapes[role][1], strategy->placements[role]);
        for (int rank = 0; rank < ranks; rank++) {
            int64_t local[2];
            TRY(tsr_layout_local_shape(s->layouts[role], rank, local));
            printf(" %lldx%lld", (long long)local[0], (long long)local[1]);
        }
        putchar('\n');
    }

    /* Planning needs no context, so one rank can do it alone. */
    const tsr_move move = {s->layouts[C], s->layouts[WANTED], TSR_F32, TSR_DTYPE_NONE, "C"};
    tsr_plan *plan;
    char *text = NULL;
    TRY(tsr_plan_create(1, &move, NULL, &plan));
    const tsr_status status = tsr_plan_to_text(plan, &text);
    if (status == TSR_OK)
        printf("\n%s\n", text);
    tsr_text_free(text);
    tsr_plan_destroy(plan);
    return status;
}

static tsr_status compute(tsr_context *context, const problem *whole, sharded *s)
{
    TRY(tsr_dtensor_from_full(context, s->layouts[A], TSR_F32, whole->a, &s->tensors[A]));
    TRY(tsr_dtensor_from_full(context, s->layouts[B], TSR_F32, whole->b, &s->tensors[B]));

    int64_t a[2];
    int64_t b[2];
    float c[M * N] = {0};
    TRY(tsr_layout_local_shape(s->layouts[A], tsr_context_rank(context), a));
    TRY(tsr_layout_local_shape(s->layouts[B], tsr_context_rank(context), b));

#ifdef EXAMPLE_HAVE_CUDA
    if (whole->on_gpu) {
        const tsr_move move = {s->layouts[C], s->layouts[WANTED], TSR_F32, TSR_DTYPE_NONE, "C"};
        int64_t wanted[2];
        TRY(tsr_layout_local_shape(move.to, tsr_context_rank(context), wanted));
        TRY(gpu_multiply_and_move(context, (int)a[0], (int)a[1], (int)b[1],
                                  tsr_dtensor_local(s->tensors[A]),
                                  tsr_dtensor_local(s->tensors[B]), &move, c));
        return tsr_dtensor_from_local(context, move.to, TSR_F32, wanted, c, &s->tensors[WANTED]);
    }
#endif
    multiply((int)a[0], (int)a[1], (int)b[1], tsr_dtensor_local(s->tensors[A]),
             tsr_dtensor_local(s->tensors[B]), c);

    TRY(tsr_dtensor_from_local(context, s->layouts[C], TSR_F32, (int64_t[]){a[0], b[1]}, c,
                               &s->tensors[C]));
    return tsr_dtensor_reshard(s->tensors[C], s->layouts[WANTED], &s->tensors[WANTED]);
}

static tsr_status check(tsr_context *context, const problem *whole, const tsr_dtensor *result)
{
    float full[M * N];
    TRY(tsr_dtensor_full(result, full));
    for (int i = 0; i < M * N; i++)
        if (full[i] != whole->product[i])
            return tsr_fail(TSR_ERR_MISMATCH, "C[%d, %d] is %g on rank %d, not %g", i / N, i % N,
                            full[i], tsr_context_rank(context), whole->product[i]);
    TRY(tsr_context_barrier(context));
    if (tsr_context_rank(context) == 0)
        printf("Checked: all %d elements equal the unsharded product on all %d ranks.\n\n", M * N,
               tsr_context_size(context));
    return TSR_OK;
}

static tsr_status try_strategy(tsr_context *context, const tsr_mesh *mesh, const problem *whole,
                               const struct strategy *strategy, sharded *s)
{
    for (int role = 0; role < ROLES; role++)
        TRY(make_layout(mesh, role, strategy->placements[role], &s->layouts[role]));
    if (tsr_context_rank(context) == 0)
        TRY(show(strategy, s, tsr_context_size(context)));
    TRY(compute(context, whole, s));
    return check(context, whole, s->tensors[WANTED]);
}

static tsr_status rank_main(tsr_context *context, void *whole)
{
#ifdef EXAMPLE_HAVE_CUDA
    if (((const problem *)whole)->on_gpu)
        TRY(gpu_open(context));
#else
    if (((const problem *)whole)->on_gpu)
        return tsr_fail(TSR_ERR_UNSUPPORTED, "this example was built without CUDA");
#endif
    tsr_mesh *mesh;
    tsr_status status = tsr_mesh_create(1, (int[]){tsr_context_size(context)}, NULL, NULL, &mesh);
    for (size_t i = 0; status == TSR_OK && i < sizeof strategies / sizeof *strategies; i++) {
        sharded s = {0};
        status = try_strategy(context, mesh, whole, &strategies[i], &s);
        for (int role = 0; role < ROLES; role++) {
            tsr_dtensor_destroy(s.tensors[role]);
            tsr_layout_destroy(s.layouts[role]);
        }
    }
    tsr_mesh_destroy(mesh);
    return status;
}

int main(int argc, char **argv)
{
    static problem whole;
    const char *device = argc == 1                                   ? "cpu"
                         : argc == 3 && !strcmp(argv[1], "--device") ? argv[2]
                                                                     : "";
    whole.on_gpu = !strcmp(device, "cuda");
    if (!whole.on_gpu && strcmp(device, "cpu") != 0) {
        fputs("Usage: matmul [--device cpu|cuda]\n", stderr);
        return 2;
    }

    /* Small whole numbers make every order of addition exact. */
    for (int i = 0; i < M * K; i++)
        whole.a[i] = (float)(i * 37 % 101 - 50);
    for (int i = 0; i < K * N; i++)
        whole.b[i] = (float)(i * 53 % 97 - 48);
    multiply(M, K, N, whole.a, whole.b, whole.product);
    return launch(4, rank_main, &whole);
}
