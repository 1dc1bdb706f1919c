#include "comm/quota.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/integer.h"

static FILE *open_in(const char *directory, const char *name)
{
    char path[PATH_MAX];
    return snprintf(path, sizeof path, "%s/%s", directory, name) < PATH_MAX ? fopen(path, "re")
                                                                            : NULL;
}

/* Whether a list of words between commas has "cpu". */
static bool lists_cpu(char *list)
{
    for (const char *word; (word = strsep(&list, ","));)
        if (strcmp(word, "cpu") == 0)
            return true;
    return false;
}

/* Gives the version of the hierarchy that has the CPU controller, and the process's path in it; or
 * 0. A line is "id:controllers:path", and that of version 2 names no controllers. */
static int find_group(const char *root, char path[PATH_MAX])
{
    FILE *file = open_in(root, "proc/self/cgroup");
    if (!file)
        return 0;
    int version = 0;
    for (char line[PATH_MAX]; version != 1 && fgets(line, sizeof line, file);) {
        char *rest = line;
        (void)strsep(&rest, ":");
        char *controllers = strsep(&rest, ":");
        if (!rest)
            continue;
        bool unified = !*controllers;
        if (unified || lists_cpu(controllers)) {
            version = unified ? 2 : 1;
            (void)snprintf(path, PATH_MAX, "%s", strsep(&rest, "\n"));
        }
    }
    (void)fclose(file);
    return version;
}

/* mountinfo writes a space in a path as \040, and so on. */
static char *unescape(char *path)
{
    char *out = path;
    for (const char *in = path; *in; out++) {
        bool escaped = *in == '\\' && strspn(in + 1, "01234567") >= 3;
        *out = (char)(escaped ? (in[1] - '0') * 64 + (in[2] - '0') * 8 + (in[3] - '0') : *in);
        in += escaped ? 4 : 1;
    }
    *out = '\0';
    return path;
}

/* If this line of mountinfo shows the group, gives the mount point and the path from there. A line
 * is "id parent device top point options... - type source options". */
static bool shows_group(char *line, int version, const char *group, const char **point,
                        const char **below)
{
    char *rest = strstr(line, version == 1 ? " - cgroup " : " - cgroup2 ");
    if (!rest)
        return false;
    char *options = strrchr(rest, ' ') + 1;
    if (version == 1 && !lists_cpu(strsep(&options, "\n")))
        return false;
    char *fields[5];
    for (int i = 0; i < 5; i++)
        if (!(fields[i] = strsep(&line, " ")))
            return false;
    const char *top = unescape(fields[3]);
    size_t length = strcmp(top, "/") == 0 ? 0 : strlen(top);
    if (strncmp(group, top, length) != 0 || (group[length] && group[length] != '/'))
        return false;
    *point = unescape(fields[4]);
    *below = strcmp(group + length, "/") == 0 ? "" : group + length;
    return strncmp(*below, "/../", 4) != 0 && strcmp(*below, "/..") != 0;
}

/* Reads up to two numbers. A word, such as "max", reads as 0. */
static void read_numbers(const char *directory, const char *name, long long numbers[2])
{
    char text[64];
    FILE *file = open_in(directory, name);
    if (!file)
        return;
    if (fgets(text, sizeof text, file)) {
        char *rest;
        numbers[0] = strtoll(text, &rest, 10);
        numbers[1] = strtoll(rest, NULL, 10);
    }
    (void)fclose(file);
}

/* 0 if the group has no quota. */
static double read_cores(const char *directory, int version)
{
    long long numbers[3] = {0}; /* The quota, and its period. */
    read_numbers(directory, version == 1 ? "cpu.cfs_quota_us" : "cpu.max", numbers);
    if (version == 1 && numbers[0] > 0)
        read_numbers(directory, "cpu.cfs_period_us", numbers + 1);
    return numbers[0] > 0 && numbers[1] > 0 ? (double)numbers[0] / (double)numbers[1] : 0;
}

/* Climbs from `directory` to the mount point, which is its first `top` characters. */
static tsri_quotas read_levels(char *directory, size_t top, int version)
{
    tsri_quotas quotas = {0};
    for (int count = 0; count < TSRI_QUOTA_LEVELS;) {
        struct stat group;
        double cores = read_cores(directory, version);
        if (cores > 0 && stat(directory, &group) == 0) {
            quotas.levels[count].group = tsri_hash(tsri_hash(0, group.st_dev), group.st_ino) | 1;
            quotas.levels[count++].cores = cores;
        }
        char *slash = strrchr(directory + top, '/');
        if (!slash)
            break;
        *slash = '\0';
    }
    return quotas;
}

tsri_quotas tsri_own_quotas(const char *root)
{
    char group[PATH_MAX];
    int version = find_group(root, group);
    FILE *mounts = version ? open_in(root, "proc/self/mountinfo") : NULL;
    tsri_quotas quotas = {0};
    if (!mounts)
        return quotas;
    for (char line[PATH_MAX]; !quotas.levels[0].group && fgets(line, sizeof line, mounts);) {
        const char *point;
        const char *below;
        char directory[PATH_MAX];
        if (shows_group(line, version, group, &point, &below) &&
            snprintf(directory, sizeof directory, "%s%s%s", root, point, below) < PATH_MAX)
            quotas = read_levels(directory, strlen(root) + strlen(point), version);
    }
    (void)fclose(mounts);
    return quotas;
}

void tsri_quotas_count(const tsri_quotas *own, const tsri_quotas *theirs, int count,
                       int ranks[TSRI_QUOTA_LEVELS])
{
    for (int i = 0; i < TSRI_QUOTA_LEVELS && own->levels[i].group; i++)
        for (int j = 0; j < TSRI_QUOTA_LEVELS; j++)
            if (theirs->levels[j].group == own->levels[i].group)
                ranks[i] += count;
}

bool tsri_quotas_are_exceeded(const tsri_quotas *own, const int ranks[TSRI_QUOTA_LEVELS])
{
    for (int i = 0; i < TSRI_QUOTA_LEVELS; i++)
        if (ranks[i] > own->levels[i].cores)
            return true;
    return false;
}
