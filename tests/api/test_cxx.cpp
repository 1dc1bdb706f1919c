/* Linked with the address of every public function, so each must be exported with C linkage. */
#include <cstring>

#include <tessera/tessera.h>

int main()
{
    const tsr_plan_opts opts = TSR_PLAN_OPTS_INIT;
    const size_t size = sizeof opts;
    unsigned char expected[size] = {};
    std::memcpy(expected, &size, sizeof size);
    return std::memcmp(&opts, expected, size) != 0 || tsr_version() != TSR_VERSION;
}
