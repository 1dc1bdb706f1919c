/* The stand-in runtime runs correct programs, and shows up or refuses wrong ones. */
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "emulation/helpers.h"
#include "emulation/probes.h"

static cudaStream_t first, second;
static cudaEvent_t event;
static int *device;
static int *pinned;

enum {
    INTS = 1024
};

static int set_up(void **state)
{
    (void)state;
    emu_hold_background(true);
    first = new_stream();
    second = new_stream();
    event = new_event();
    device = new_buffer(NULL, INTS * sizeof(int));
    succeeds(cudaMallocHost((void **)&pinned, INTS * sizeof(int)));
    return 0;
}

static int tear_down(void **state)
{
    (void)state;
    succeeds(cudaFree(device));
    succeeds(cudaFreeHost(pinned));
    succeeds(cudaEventDestroy(event));
    succeeds(cudaStreamDestroy(first));
    succeeds(cudaStreamDestroy(second));
    assert_int_equal(emu_live_objects(), 0);
    return 0;
}

static void order(cudaStream_t earlier, cudaStream_t later)
{
    succeeds(cudaEventRecord(event, earlier));
    succeeds(cudaStreamWaitEvent(later, event, 0));
}

static int count_stale_reads(bool wait)
{
    int stale = 0;
    for (int seed = 1; seed <= 32; seed++) {
        emu_seed(seed);
        int before = read_int(device, first);
        succeeds(probe_increment(device, first));
        if (wait)
            order(first, second);
        stale += read_int(device, second) == before;
    }
    return stale;
}

static void a_dropped_stream_wait_reads_stale_data(void **state)
{
    (void)state;
    assert_int_equal(count_stale_reads(true), 0);
    assert_in_range(count_stale_reads(false), 8, 31);
}

static void copies_of_pinned_memory_happen_late(void **state)
{
    (void)state;
    int pageable = 3;
    pinned[0] = pinned[1] = 1;
    succeeds(cudaMemcpyAsync(device, pinned, sizeof(int), cudaMemcpyHostToDevice, first));
    succeeds(cudaMemcpyAsync(device + 1, &pageable, sizeof(int), cudaMemcpyHostToDevice, first));
    succeeds(cudaMemcpyAsync(pinned + 1, device, sizeof(int), cudaMemcpyDeviceToHost, first));
    pinned[0] = pageable = 2;
    assert_int_equal(pinned[1], 1);
    succeeds(cudaStreamSynchronize(first));
    assert_int_equal(pinned[1], 2);
    assert_int_equal(read_int(device + 1, first), 3);
}

static int count_misplaced(bool barrier)
{
    int misplaced = 0;
    for (int i = 0; i < INTS; i++)
        pinned[i] = i;
    succeeds(probe_reverse(pinned, INTS / 64, barrier, first));
    succeeds(cudaStreamSynchronize(first));
    for (int i = 0; i < INTS; i++)
        misplaced += pinned[i] != (i ^ 63);
    return misplaced;
}

static void a_dropped_barrier_gives_wrong_values(void **state)
{
    (void)state;
    assert_int_equal(count_misplaced(true), 0);
    assert_int_not_equal(count_misplaced(false), 0);
}

static void kernels_wait_for_each_other(void **state)
{
    (void)state;
    succeeds(probe_handshake(device, device + 1, 50, first));
    for (int i = 0; i < 10; i++)
        assert_int_equal(cudaStreamQuery(first), cudaErrorNotReady);
    succeeds(probe_handshake(device + 1, device, 50, second));
    assert_int_equal(read_int(device, first), 50);
}

static void bad_arguments_are_refused(void **state)
{
    (void)state;
    const size_t bytes = INTS * sizeof(int);
    assert_int_equal(probe_copy(device, device, 0, 0, first), cudaErrorInvalidConfiguration);
    assert_int_equal(cudaMemsetAsync(device + 1, 0, bytes, first), cudaErrorInvalidValue);
    assert_int_equal(cudaMemcpy(pinned, device, bytes, cudaMemcpyHostToDevice),
                     cudaErrorInvalidValue);
    assert_int_equal(cudaFree(device + 1), cudaErrorInvalidValue);
    succeeds(cudaSetDevice(1));
    assert_int_equal(probe_increment(device, first), cudaErrorInvalidResourceHandle);
    assert_int_equal(cudaEventRecord(event, NULL), cudaErrorInvalidResourceHandle);
    succeeds(cudaSetDevice(0));
    assert_int_equal(cudaGetLastError(), cudaErrorInvalidResourceHandle);
    succeeds(cudaGetLastError());
}

static void a_graph_replays_forked_streams(void **state)
{
    (void)state;
    cudaGraph_t graph;
    cudaGraphExec_t replay;
    succeeds(cudaStreamBeginCapture(first, cudaStreamCaptureModeGlobal));
    succeeds(probe_increment(device, first));
    order(first, second);
    succeeds(probe_copy(device + 4, device, 1, 1, second));
    order(second, first);
    succeeds(cudaStreamEndCapture(first, &graph));
    assert_int_equal(read_int(device, first), 0);
    succeeds(cudaGraphInstantiate(&replay, graph, 0));
    succeeds(cudaGraphDestroy(graph));
    for (int i = 1; i <= 16; i++) {
        succeeds(cudaGraphLaunch(replay, first));
        assert_int_equal(read_int(device + 4, first), i);
    }
    succeeds(cudaGraphExecDestroy(replay));
}

#define assert_breaks_capture(call, error)                                                         \
    do {                                                                                           \
        cudaGraph_t graph;                                                                         \
        succeeds(cudaStreamBeginCapture(first, cudaStreamCaptureModeThreadLocal));                 \
        assert_int_equal((call), (error));                                                         \
        assert_int_equal(cudaStreamEndCapture(first, &graph), cudaErrorStreamCaptureInvalidated);  \
    } while (0)

static void capture_forbids_allocating_and_waiting(void **state)
{
    (void)state;
    void *memory;
    assert_breaks_capture(cudaMalloc(&memory, 16), cudaErrorStreamCaptureUnsupported);
    assert_breaks_capture(cudaFree(device), cudaErrorStreamCaptureUnsupported);
    assert_breaks_capture(cudaStreamQuery(first), cudaErrorStreamCaptureUnsupported);
    assert_breaks_capture(cudaDeviceSynchronize(), cudaErrorStreamCaptureUnsupported);
    succeeds(cudaEventRecord(event, second));
    assert_breaks_capture(cudaStreamWaitEvent(first, event, 0), cudaErrorStreamCaptureIsolation);
    assert_breaks_capture((cudaEventRecord(event, first), cudaEventQuery(event)),
                          cudaErrorCapturedEvent);
}

static void a_fork_must_be_joined(void **state)
{
    (void)state;
    cudaGraph_t graph;
    succeeds(cudaStreamBeginCapture(first, cudaStreamCaptureModeGlobal));
    order(first, second);
    succeeds(probe_increment(device, second));
    assert_int_equal(cudaStreamEndCapture(first, &graph), cudaErrorStreamCaptureUnjoined);
}

static void calls_are_counted_and_can_be_made_to_fail(void **state)
{
    (void)state;
    emu_counters before = emu_thread_counters();
    emu_fail_call("cudaLaunch", 1);
    succeeds(probe_increment(device, first));
    assert_int_equal(probe_increment(device, first), cudaErrorUnknown);
    assert_false(emu_fail_call(NULL, 0));
    succeeds(cudaFree(new_buffer(NULL, 1)));
    emu_counters after = emu_thread_counters();
    assert_int_equal(after.launches - before.launches, 1);
    assert_int_equal(after.allocations - before.allocations, 1);
    assert_int_equal(after.device_waits - before.device_waits, 1);
}

/* A system call fails where the host's own access would be fatal. */
static void memory_stays_closed_and_keeps_its_values(void **state)
{
    (void)state;
    int ends[2];
    succeeds(pipe(ends));
    int start = read_int(device, first);
    for (int count = 1; count <= 100; count++) {
        succeeds(probe_increment(device, first));
        assert_int_equal(read_int(device, first), start + count);
        assert_int_equal(syscall(SYS_write, ends[1], device, 1), -1);
    }
    close(ends[0]);
    close(ends[1]);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    unsetenv("TESSERA_EMU_GUARD");
    const struct CMUnitTest tests[] = {
        TEST(a_dropped_stream_wait_reads_stale_data),
        TEST(copies_of_pinned_memory_happen_late),
        TEST(a_dropped_barrier_gives_wrong_values),
        TEST(kernels_wait_for_each_other),
        TEST(bad_arguments_are_refused),
        TEST(memory_stays_closed_and_keeps_its_values),
        TEST(a_graph_replays_forked_streams),
        TEST(capture_forbids_allocating_and_waiting),
        TEST(a_fork_must_be_joined),
        TEST(calls_are_counted_and_can_be_made_to_fail),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
