/* Shared segments are private to their user, and have no name that could outlive a killed rank. */
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "comm/shm/segment.h"
#include "faults/sockets.h"
#include "support/test.h"

enum {
    SEGMENT_BYTES = 64 << 10,
    NOBODY = 65534
};

static bool child_can_map(const tsri_segment_address *address, uid_t user)
{
    pid_t child = fork();
    if (child == 0)
        _exit(setuid(user) != 0 ? 2
                                : tsri_segment_map(address, SEGMENT_BYTES, SEGMENT_BYTES, false,
                                                   &(tsri_peer){0}));
    int status;
    assert_int_equal(waitpid(child, &status, 0), child);
    if (WEXITSTATUS(status) == 2)
        skip(); /* Only root can act as another user. */
    return WEXITSTATUS(status);
}

static void a_segment_is_private(void **state)
{
    (void)state;
    tsri_segment_address address;
    struct stat info;
    tsri_segment_create(SEGMENT_BYTES, &address);
    assert_int_equal(fstat(address.fd, &info), 0);
    assert_int_equal(info.st_mode & 0777, 0600);
    assert_true(child_can_map(&address, getuid()));
    assert_false(child_can_map(&address, getuid() == NOBODY ? NOBODY - 1 : NOBODY));
    close(address.fd);
}

static void only_a_whole_segment_is_mapped(void **state)
{
    (void)state;
    tsri_segment_address address;
    tsri_segment_create(SEGMENT_BYTES / 2, &address);
    assert_false(child_can_map(&address, getuid()));
    close(address.fd);

    char name[64];
    (void)snprintf(name, sizeof name, "not-tessera-%016" PRIx64, address.nonce);
    address.fd = memfd_create(name, MFD_CLOEXEC);
    assert_int_equal(ftruncate(address.fd, SEGMENT_BYTES), 0);
    assert_false(child_can_map(&address, getuid()));
    close(address.fd);
}

/* Fails on one that is backed by a file that still exists. */
static int count_shared_mappings(void)
{
    int count = 0;
    char line[512];
    FILE *maps = fopen("/proc/self/maps", "re");
    assert_non_null(maps);
    while (fgets(line, sizeof line, maps)) {
        bool shared = strchr(line, ' ')[4] == 's';
        if (shared && !strstr(line, "(deleted)"))
            fail_msg("%s", line);
        count += shared;
    }
    assert_int_equal(fclose(maps), 0);
    return count;
}

static void a_killed_rank_leaves_nothing(void **state)
{
    (void)state;
    sockets all;
    assert_true(sockets_open(2, &all));
    pid_t child = fork();
    tsr_context *context;
    void *buffer;
    tsr_transport transport = sockets_transport(&all, child == 0, true);
    sockets_keep(&all, transport.rank);
    assert_ok(tsr_context_create(&transport, NULL, &context));
    assert_ok(tsr_buffer_alloc(context, TSR_MEMORY_HOST, 1 << 20, &buffer));
    if (child == 0)
        (void)raise(SIGKILL);
    assert_true(count_shared_mappings() >= 2);
    assert_refused(tsr_context_barrier(context), TSR_ERR_PEER, "has died");
    tsr_context_destroy(context);
    assert_int_equal(count_shared_mappings(), 0);
    assert_int_equal(waitpid(child, NULL, 0), child);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_killed_rank_leaves_nothing),
        cmocka_unit_test(a_segment_is_private),
        cmocka_unit_test(only_a_whole_segment_is_mapped),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
