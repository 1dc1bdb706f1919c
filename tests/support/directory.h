/* Scratch directories for tests. */
#ifndef TESTS_SUPPORT_DIRECTORY_H
#define TESTS_SUPPORT_DIRECTORY_H

#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>

typedef struct test_path {
    char text[512];
} test_path;

/* Ends the program if it cannot. */
static inline test_path test_make_directory(void)
{
    test_path path;
    const char *parent = getenv("TMPDIR");
    (void)snprintf(path.text, sizeof path.text, "%s/tessera-XXXXXX", parent ? parent : "/tmp");
    if (!mkdtemp(path.text)) {
        perror(path.text);
        exit(1);
    }
    return path;
}

static inline test_path test_join(const char *directory, const char *name)
{
    test_path path;
    (void)snprintf(path.text, sizeof path.text, "%.400s/%.100s", directory, name);
    return path;
}

static inline int test_remove_file(const char *path, const struct stat *info, int type,
                                   struct FTW *place)
{
    (void)info, (void)type, (void)place;
    return remove(path);
}

static inline void test_remove_directory(const char *path)
{
    (void)nftw(path, test_remove_file, 8, FTW_DEPTH | FTW_PHYS);
}

#endif
