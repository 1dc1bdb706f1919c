/* A context with nothing but an NCCL communicator, which then carries the control messages too.
 *
 * The control layer posts all the messages of an exchange before it tests one, and completes them
 * before it posts more. So the first test can issue them as one group. */
#include <string.h>

#include "base/integer.h"
#include "base/memory.h"
#include "base/options.h"
#include "comm/cuda/communicators.h"
#include "comm/timeout.h"

enum {
    MOST_MESSAGES = 2 * TSRI_CONTROL_FAN
};

typedef struct message {
    int peer;
    const void *source; /* NULL for a receive. */
    void *target;
    size_t offset;
    size_t bytes;
} message;

typedef struct control_link {
    ncclComm_t *variable; /* The caller's. */
    ncclComm_t comm;      /* Valid for as long as the variable holds it. */
    int64_t timeout_ns;
    cudaStream_t stream;
    char *pinned; /* As long as `device`. */
    char *device;
    size_t capacity;
    size_t bytes;
    bool in_flight;
    int count;
    int unclaimed;
    message messages[MOST_MESSAGES];
} control_link;

static tsr_status post(control_link *c, message m, void **request)
{
    if (c->in_flight || c->count == MOST_MESSAGES)
        return tsri_fail(TSR_ERR_UNSUPPORTED,
                         "a context over NCCL alone carries only control messages");
    m.offset = c->bytes;
    c->bytes += tsri_round_up(m.bytes, 16);
    c->messages[c->count] = m;
    *request = &c->messages[c->count++];
    return TSR_OK;
}

static tsr_status send(void *user, int peer, int tag, const void *data, size_t bytes,
                       void **request)
{
    (void)tag;
    return post(user, (message){.peer = peer, .source = data, .bytes = bytes}, request);
}

static tsr_status receive(void *user, int peer, int tag, void *data, size_t bytes, void **request)
{
    (void)tag;
    return post(user, (message){.peer = peer, .target = data, .bytes = bytes}, request);
}

static void free_buffers(control_link *c)
{
    (void)cudaFreeHost(c->pinned);
    (void)cudaFree(c->device);
    c->pinned = c->device = NULL;
    c->capacity = 0;
}

/* Only set-up on a great many ranks outgrows the first buffers. */
static tsr_status reserve(control_link *c, size_t bytes)
{
    if (bytes <= c->capacity)
        return TSR_OK;
    free_buffers(c);
    TSRI_TRY(
        tsri_cuda_status(cudaMallocHost((void **)&c->pinned, bytes), "allocate pinned memory"));
    TSRI_TRY(tsri_cuda_status(cudaMalloc((void **)&c->device, bytes), "allocate device memory"));
    c->capacity = bytes;
    return TSR_OK;
}

static tsr_status issue(control_link *c)
{
    TSRI_TRY(reserve(c, c->bytes));
    for (const message *m = c->messages; m < c->messages + c->count; m++)
        if (m->source)
            memcpy(c->pinned + m->offset, m->source, m->bytes);
    c->in_flight = true;
    c->unclaimed = c->count;
    TSRI_TRY(tsri_cuda_status(
        cudaMemcpyAsync(c->device, c->pinned, c->bytes, cudaMemcpyHostToDevice, c->stream),
        "copy a message"));
    ncclResult_t result = ncclGroupStart();
    for (const message *m = c->messages;
         m < c->messages + c->count && (result == ncclSuccess || result == ncclInProgress); m++)
        result =
            m->source
                ? ncclSend(c->device + m->offset, m->bytes, ncclUint8, m->peer, c->comm, c->stream)
                : ncclRecv(c->device + m->offset, m->bytes, ncclUint8, m->peer, c->comm, c->stream);
    ncclResult_t closed = ncclGroupEnd();
    TSRI_TRY(tsri_nccl_status(result, "pass a message"));
    TSRI_TRY(tsri_nccl_wait(closed, c->comm, "pass a message", c->timeout_ns, NULL));
    return tsri_cuda_status(
        cudaMemcpyAsync(c->pinned, c->device, c->bytes, cudaMemcpyDeviceToHost, c->stream),
        "copy a message");
}

static tsr_status test(void *user, void *request, bool *done)
{
    control_link *c = user;
    const message *m = request;
    *done = false;
    if (!c->in_flight) {
        TSRI_TRY(tsri_nccl_check_borrowed(c->variable, c->comm));
        TSRI_TRY(issue(c));
    }
    cudaError_t answer = cudaStreamQuery(c->stream);
    TSRI_TRY(tsri_nccl_check_borrowed(c->variable, c->comm)); /* An abort ends the stream too. */
    if (answer == cudaErrorNotReady)
        return tsri_nccl_wait(ncclInProgress, c->comm, "pass a message", c->timeout_ns, NULL);
    TSRI_TRY(tsri_cuda_status(answer, "pass a message"));
    if (m->target)
        memcpy(m->target, c->pinned + m->offset, m->bytes);
    if (--c->unclaimed == 0) {
        c->in_flight = false;
        c->count = 0;
        c->bytes = 0;
    }
    *done = true;
    return TSR_OK;
}

/* NCCL has only copies of the messages. */
static bool cancel(void *user, void *request)
{
    (void)user;
    (void)request;
    return true;
}

static void close_control_link(void *user)
{
    control_link *c = user;
    if (c->in_flight && tsri_nccl_take_borrowed(c->variable, c->comm))
        (void)ncclCommAbort(c->comm);
    free_buffers(c);
    if (c->stream)
        (void)cudaStreamDestroy(c->stream);
    free(c);
}

static tsr_status open_control_link(ncclComm_t *comm, const tsr_context_opts *opts,
                                    tsr_transport *transport)
{
    TSRI_TRY(tsri_nccl_inspect(*comm, &transport->rank, &transport->size));
    control_link *c = transport->user = tsri_calloc(1, sizeof *c);
    if (!c)
        return TSR_ERR_NOMEM;
    c->variable = comm;
    c->comm = *comm;
    c->timeout_ns = (int64_t)(tsri_timeout_seconds(opts) * 1e9);
    tsr_status status = tsri_cuda_status(
        cudaStreamCreateWithFlags(&c->stream, cudaStreamNonBlocking), "create a stream");
    if (status == TSR_OK)
        status = reserve(c, 2 * (size_t)TSRI_CONTROL_BUFFER_BYTES);
    if (status != TSR_OK)
        close_control_link(c);
    return status;
}

tsr_status tsr_context_create_nccl(const tsr_cuda_opts *cuda_opts, const tsr_context_opts *opts,
                                   tsr_context **out)
{
    if (out)
        *out = NULL;
    TSRI_TRY(tsri_gpu_check_version());
    /* With a communicator, any other mistake is left for the collective calls, which tell the
     * other ranks. */
    tsr_cuda_opts cuda;
    tsr_status status = TSRI_READ_OPTIONS(tsr_cuda_opts, cuda_opts, &cuda);
    if (!cuda.nccl_comm)
        return status != TSR_OK ? status
                                : tsri_fail(TSR_ERR_INVALID, "%s: nccl_comm is NULL", __func__);
    tsr_transport transport = {.struct_size = sizeof transport,
                               .send = send,
                               .receive = receive,
                               .test = test,
                               .cancel = cancel,
                               .close = close_control_link};
    TSRI_TRY(open_control_link(cuda.nccl_comm, opts, &transport));
    if (!out)
        return tsr_context_create(&transport, opts, NULL);
    tsr_context *context;
    TSRI_TRY(tsr_context_create(&transport, opts, &context));
    context->devices[TSR_MEMORY_HOST].net = NULL;
    status = tsr_context_enable_cuda(context, cuda_opts);
    if (status == TSR_OK)
        *out = context;
    else
        tsr_context_destroy(context);
    return status;
}
