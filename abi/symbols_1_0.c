/* What programs that were linked with release 1.0 call in place of some functions. Only the shared
 * library has this file. */
#include <tessera/algorithm.h>

#include "base/status.h"
#include "cases/case_file.h"

TSR_API const tsr_plan_opts *tsri_case_file_plan_opts_1_0(const tsr_case_file *file);
TSR_API const char *tsri_collective_name_1_0(tsr_collective collective);
TSR_API tsr_status tsri_collective_from_text_1_0(const char *text, tsr_collective *out);
__asm__(".symver tsri_case_file_plan_opts_1_0, tsr_case_file_plan_opts@TESSERA_1.0");
__asm__(".symver tsri_collective_name_1_0, tsr_collective_name@TESSERA_1.0");
__asm__(".symver tsri_collective_from_text_1_0, tsr_collective_from_text@TESSERA_1.0");

/* Such a program may copy the options into its own shorter struct, `struct_size` and all. */
const tsr_plan_opts *tsri_case_file_plan_opts_1_0(const tsr_case_file *file)
{
    return tsri_case_file_short_plan_opts(file);
}

/* It may list the collectives by asking for names until there is none, and can call only five. */
const char *tsri_collective_name_1_0(tsr_collective collective)
{
    return collective <= TSR_BROADCAST ? tsr_collective_name(collective) : NULL;
}

tsr_status tsri_collective_from_text_1_0(const char *text, tsr_collective *out)
{
    TSRI_REQUIRE(out);
    tsr_collective found;
    TSRI_TRY(tsr_collective_from_text(text, &found));
    if (found > TSR_BROADCAST)
        return tsri_fail(TSR_ERR_INVALID,
                         "\"%.64s\" is not all_gather, reduce_scatter, all_reduce, all_to_all or "
                         "broadcast",
                         text);
    *out = found;
    return TSR_OK;
}
