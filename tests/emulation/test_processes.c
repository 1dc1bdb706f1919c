/* Mistakes that must end a process, and memory shared between two. This process only forks: like
 * the real runtime, the stand-in does not survive a fork once it has been used. */
#include "base/integer.h"
#include "emulation/children.h"
#include "emulation/helpers.h"
#include "emulation/probes.h"

static void copy_and_wait(void *to, const void *from, int vectors)
{
    succeeds(probe_copy(to, from, vectors, 1, NULL));
    succeeds(cudaDeviceSynchronize());
}

static void copy_in_bounds(char *buffer)
{
    copy_and_wait(buffer, buffer + 32, 2);
}

static void copy_misaligned(char *buffer)
{
    copy_and_wait(buffer, buffer + 40, 1);
}

static void read_past_the_end(char *buffer)
{
    copy_and_wait(buffer, buffer + 48, 2);
}

static void read_from_the_host(char *buffer)
{
    copy_in_bounds(buffer);
    exit(*(volatile char *)buffer);
}

static void read_freed_memory(char *buffer)
{
    succeeds(cudaFree(buffer));
    copy_in_bounds(buffer);
}

static void read_pageable_memory(char *buffer)
{
    copy_and_wait(buffer, aligned_alloc(16, 16), 1);
}

static void reach_another_device(char *buffer)
{
    succeeds(cudaSetDevice(1));
    copy_in_bounds(buffer);
}

static void reach_a_peer(char *buffer)
{
    succeeds(cudaSetDevice(1));
    succeeds(cudaDeviceEnablePeerAccess(0, 0));
    copy_in_bounds(buffer);
}

/* Under a sanitizer, the stand-in does not see a kernel's accesses. */
#if defined(__SANITIZE_ADDRESS__)
#define OUTSIDE "use-after-poison"
#define CHECKED(complaint) NULL
#elif defined(__SANITIZE_THREAD__)
#define OUTSIDE NULL
#define CHECKED(complaint) NULL
#else
#define OUTSIDE "outside any allocation"
#define CHECKED(complaint) complaint
#endif

static struct mistake {
    const char *name;
    void (*commit)(char *buffer_of_64_bytes);
    const char *complaint; /* NULL if there is none. */
    const char *protection_keys;
} mistakes[] = {
    {"copy in bounds", copy_in_bounds, NULL, "1"},
    {"copy under page protection", copy_in_bounds, NULL, "0"},
    {"copy on a peer", reach_a_peer, NULL, "1"},
    {"misaligned vector", copy_misaligned, "misaligned", "1"},
    {"host read", read_from_the_host, "the host touched device memory", "1"},
    {"host read under page protection", read_from_the_host, "the host touched device memory", "0"},
    {"overrun", read_past_the_end, OUTSIDE, "1"},
    {"use after free", read_freed_memory, CHECKED(OUTSIDE), "1"},
    {"pageable memory", read_pageable_memory, CHECKED("not pinned"), "1"},
    {"no peer access", reach_another_device, CHECKED("without peer access"), "1"},
};

static void check_mistake(void **state)
{
    const struct mistake *mistake = *state;
    FILE *log = tmpfile();
    assert_non_null(log);
    pid_t child = fork_plain();
    if (child == 0) {
        dup2(fileno(log), STDERR_FILENO);
        unsetenv("TESSERA_EMU_GUARD");
        setenv("TESSERA_EMU_PROTECTION_KEYS", mistake->protection_keys, 1);
        mistake->commit(new_buffer(NULL, 64));
        _exit(0);
    }
    assert_child_said(child, log, mistake->complaint);
}

static void shake_hands_over_ipc(int to_peer, int from_peer)
{
    int *mine = new_buffer(NULL, sizeof(int));
    void *theirs;
    cudaIpcMemHandle_t handle;
    succeeds(cudaIpcGetMemHandle(&handle, mine));
    assert_int_not_equal(cudaIpcOpenMemHandle(&theirs, handle, cudaIpcMemLazyEnablePeerAccess), 0);
    assert_int_equal(write(to_peer, &handle, sizeof handle), sizeof handle);
    assert_int_equal(read(from_peer, &handle, sizeof handle), sizeof handle);
    succeeds(cudaIpcOpenMemHandle(&theirs, handle, cudaIpcMemLazyEnablePeerAccess));
    succeeds(probe_handshake(mine, theirs, 20, NULL));
}

/* The second process waits on the host, so its kernel must run in the background. */
static void kernels_of_two_processes_meet(void **state)
{
    (void)state;
    int pipes[2][2];
    pid_t children[2];
    assert_int_equal(pipe(pipes[0]) | pipe(pipes[1]), 0);
    for (int i = 0; i < 2; i++) {
        children[i] = fork_plain();
        if (children[i] != 0)
            continue;
        char token = 0;
        alarm(60);
        shake_hands_over_ipc(pipes[i][1], pipes[!i][0]);
        if (i == 1)
            _exit(read(pipes[0][0], &token, 1) != 1);
        succeeds(cudaDeviceSynchronize());
        _exit(write(pipes[0][1], &token, 1) != 1);
    }
    assert_true(exited_cleanly(children[0]));
    assert_true(exited_cleanly(children[1]));
}

int main(void)
{
    struct CMUnitTest tests[TSRI_COUNT(mistakes) + 1] = {
        cmocka_unit_test(kernels_of_two_processes_meet)};
    for (size_t i = 0; i < TSRI_COUNT(mistakes); i++)
        tests[i + 1] = (struct CMUnitTest){
            .name = mistakes[i].name, .test_func = check_mistake, .initial_state = &mistakes[i]};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
