#include <tessera/base.h>

int tsr_version(void)
{
    return TSR_VERSION;
}
