#include "comm/group.h"

#include <string.h>

#include "base/integer.h"
#include "base/memory.h"
#include "comm/context.h"

uint64_t tsri_members_hash(int size, const int *members)
{
    uint64_t hash = 0;
    for (int i = 0; i < size; i++)
        hash = tsri_hash(hash, (uint64_t)members[i]);
    return hash;
}

static tsri_group *known_group(const tsr_context *context, int size, const int *members)
{
    uint64_t hash = tsri_members_hash(size, members);
    tsri_group *group = context->groups;
    while (group && (group->hash != hash || group->size != size ||
                     memcmp(group->members, members, (size_t)size * sizeof *members) != 0))
        group = group->next;
    return group;
}

tsr_status tsri_group_find(tsr_context *context, int size, const int *members, tsri_group **out)
{
    *out = known_group(context, size, members);
    if (*out)
        return TSR_OK;
    size_t bytes = (size_t)size * sizeof *members;
    tsri_group *group = tsri_calloc(1, sizeof *group + bytes);
    if (!group)
        return TSR_ERR_NOMEM;
    *group = (tsri_group){
        .next = context->groups, .hash = tsri_members_hash(size, members), .size = size};
    memcpy(group->members, members, bytes);
    tsri_recorder_add_group(&context->recorder, size, group->members, &group->trace);
    *out = context->groups = group;
    return TSR_OK;
}
