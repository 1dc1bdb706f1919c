#include "support/test.h"

#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/integer.h"
#include "comm/quota.h"

#define V2_MOUNT "30 25 0:26 / /cg rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate\n"
#define V1_MOUNTS(top)                                                                             \
    "31 25 0:27 " top " /set rw - cgroup cgroup rw,cpuset\n"                                       \
    "32 25 0:28 " top " /cpu rw - cgroup cgroup rw,cpu,cpuacct\n"

static struct quota_case {
    const char *name;
    const char *cgroup;
    const char *mountinfo;
    const char *files[12]; /* Paths and their texts, in turn. */
    double cores[TSRI_QUOTA_LEVELS];
} cases[] = {
    {"a v2 container", "0::/\n", V2_MOUNT, {"cg/cpu.max", "150000 100000\n"}, {1.5}},
    {"v2 without a limit", "0::/a\n", V2_MOUNT, {"cg/a/cpu.max", "max 100000\n"}, {0}},
    {"v2 ancestors",
     "0::/pod/box/job:1\n",
     V2_MOUNT,
     {"cg/pod/box/job:1/cpu.max", "400000 100000\n", "cg/pod/box/cpu.max", "max 100000\n",
      "cg/pod/cpu.max", "25000 50000\n", "cpu.max", "1 1\n"},
     {4, 0.5}},
    {"v1 beside v2",
     "3:cpuset:/other\n2:cpu,cpuacct:/a/b\n0::/\n",
     V2_MOUNT V1_MOUNTS("/"),
     {"cpu/a/b/cpu.cfs_quota_us", "-1\n", "cpu/a/b/cpu.cfs_period_us", "100000\n",
      "cpu/a/cpu.cfs_quota_us", "200000\n", "cpu/a/cpu.cfs_period_us", "100000\n", "cg/cpu.max",
      "7 1\n"},
     {2}},
    {"a v1 container that mounts only its own group",
     "2:cpu,cpuacct:/docker/1/job\n",
     V1_MOUNTS("/docker/1"),
     {"cpu/job/cpu.cfs_quota_us", "50000\n", "cpu/job/cpu.cfs_period_us", "100000\n",
      "cpu/cpu.cfs_quota_us", "300000\n", "cpu/cpu.cfs_period_us", "100000\n"},
     {0.5, 3}},
    {"the mount of another group",
     "2:cpu:/docker/12\n",
     V1_MOUNTS("/docker/1"),
     {"cpu/cpu.cfs_quota_us", "300000\n", "cpu/cpu.cfs_period_us", "100000\n"},
     {0}},
    {"a group outside the namespace", "0::/../a\n", V2_MOUNT, {"cg/cpu.max", "1 1\n"}, {0}},
    {"a space in a path",
     "0::/a b/c\n",
     "30 25 0:26 /a\\040b /c\\040g rw - cgroup2 none rw\n",
     {"c g/c/cpu.max", "2 1\n"},
     {2}},
    {"a period of zero", "0::/\n", V2_MOUNT, {"cg/cpu.max", "5 0\n"}, {0}},
    {"damaged files", "0\n\n0::/\n", "1 - cgroup2 \n\n" V2_MOUNT, {"cg/cpu.max", ""}, {0}},
    {"no control groups", "", "", {NULL}, {0}},
};

static char root[64];

static int make_root(void **state)
{
    (void)state;
    (void)snprintf(root, sizeof root, "/tmp/tessera-quota-XXXXXX");
    return !mkdtemp(root);
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *place)
{
    (void)status, (void)type, (void)place;
    return remove(path);
}

static int remove_root(void **state)
{
    (void)state;
    return nftw(root, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

static void put(const char *name, const char *text)
{
    char path[256];
    (void)snprintf(path, sizeof path, "%s/%s", root, name);
    char *slash = strrchr(path, '/');
    *slash = '\0';
    assert_ok(tsri_make_directories(path));
    *slash = '/';
    FILE *file = fopen(path, "w");
    assert_non_null(file);
    assert_true(fputs(text, file) >= 0);
    assert_int_equal(fclose(file), 0);
}

static void check_case(void **state)
{
    const struct quota_case *c = *state;
    put("proc/self/cgroup", c->cgroup);
    put("proc/self/mountinfo", c->mountinfo);
    for (const char *const *file = c->files; *file; file += 2)
        put(file[0], file[1]);
    tsri_quotas quotas = tsri_own_quotas(root);
    for (int i = 0; i < TSRI_QUOTA_LEVELS; i++) {
        assert_true(quotas.levels[i].cores == c->cores[i]);
        assert_int_equal(quotas.levels[i].group != 0, c->cores[i] > 0);
    }
}

/* Each letter is a rank in the container of that name. The first is the one that asks. */
static bool pod_is_exceeded(const char *containers)
{
    tsri_quotas own;
    int ranks[TSRI_QUOTA_LEVELS] = {0};
    for (const char *c = containers; *c; c++) {
        char line[32];
        (void)snprintf(line, sizeof line, "0::/%s/%c\n", *c == 'z' ? "elsewhere" : "pod", *c);
        put("proc/self/cgroup", line);
        tsri_quotas theirs = tsri_own_quotas(root);
        if (c == containers)
            own = theirs;
        tsri_quotas_count(&own, &theirs, 1, ranks);
    }
    return tsri_quotas_are_exceeded(&own, ranks);
}

static void only_ranks_under_a_quota_count_against_it(void **state)
{
    (void)state;
    put("proc/self/mountinfo", V2_MOUNT);
    put("cg/pod/cpu.max", "300000 100000\n");
    put("cg/pod/a/cpu.max", "200000 100000\n");
    put("cg/pod/b/cpu.max", "200000 100000\n");
    put("cg/pod/c/cpu.max", "50000 100000\n");
    assert_false(pod_is_exceeded("aabzzzz"));
    assert_true(pod_is_exceeded("aaa"));
    assert_true(pod_is_exceeded("aabb"));
    assert_true(pod_is_exceeded("c"));
    assert_false(pod_is_exceeded("zaabbc"));
}

int main(void)
{
    struct CMUnitTest tests[TSRI_COUNT(cases) + 1] = {cmocka_unit_test_setup_teardown(
        only_ranks_under_a_quota_count_against_it, make_root, remove_root)};
    for (size_t i = 0; i < TSRI_COUNT(cases); i++)
        tests[i + 1] =
            (struct CMUnitTest){cases[i].name, check_case, make_root, remove_root, &cases[i]};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
